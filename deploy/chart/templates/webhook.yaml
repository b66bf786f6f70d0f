apiVersion: v1
kind: Service
metadata:
  name: trimtab
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trimtab.selector" . | nindent 4 }}
spec:
  selector: {{- include "trimtab.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: {{ .Values.service.port }}, targetPort: webhook}
    - {name: admin, port: 8080, targetPort: admin}
---
# This entry only holds the settings. Trimtab fills in its CA bundle and port, and adds entries that have the same
# settings, the rules, and a secret path. Naming here what Trimtab writes would make upgrades and rollbacks conflict.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: trimtab
  labels: {{- include "trimtab.labels" . | nindent 4 }}
webhooks:
  - name: defaults.trimtab.dev
    admissionReviewVersions: [v1]
    failurePolicy: Ignore
    sideEffects: None
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 2
    clientConfig:
      service:
        name: trimtab
        namespace: {{ .Release.Namespace | quote }}
        path: /mutate
{{- with .Values.tls.clientCA }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: trimtab-client-ca
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "trimtab.labels" $ | nindent 4 }}
data:
  ca.crt: {{ quote . }}
{{- end }}
