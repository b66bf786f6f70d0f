{{- with .Values.networkPolicy }}
{{- if .enabled }}
{{- if not .webhookFrom }}{{ fail "networkPolicy.webhookFrom must name the API servers, or the NetworkPolicy would let everyone in" }}{{ end }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: trimtab
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "trimtab.labels" $ | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "trimtab.selector" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: webhook}]
      from: {{- toYaml .webhookFrom | nindent 8 }}
    - ports: [{port: admin}]
      {{- with .metricsFrom }}
      from: {{- toYaml . | nindent 8 }}
      {{- end }}
{{- end }}
{{- end }}
