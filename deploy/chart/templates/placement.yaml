{{- if .Values.placement.enabled }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trimtab-placement
  labels: {{- include "trimtab.labels" . | nindent 4 }}
rules:
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters, managedclustersets, managedclustersetbindings, placements, addonplacementscores]
    verbs: [get, list, watch]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placementdecisions]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placements/status, placementdecisions/status]
    verbs: [patch]
  # Some API servers, such as OpenShift's, require this to set blockOwnerDeletion in an owner reference.
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [placements/finalizers]
    verbs: [update]
  {{- if .Values.placement.alone }}
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters, managedclustersets/status, managedclustersetbindings/status]
    verbs: [patch]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [trimtab-placement]
    verbs: [list, watch, create, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trimtab-placement
  labels: {{- include "trimtab.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trimtab-placement}
subjects:
  - {kind: ServiceAccount, name: trimtab, namespace: {{ .Release.Namespace | quote }}}
{{- if .Values.placement.alone }}
{{- $set := "metadata.?labels[?'cluster.open-cluster-management.io/clusterset'].orValue('')" }}
{{- $bind := list "bind" "managedclustersetbindings" "oldObject == null || object.?spec != oldObject.?spec" }}
{{- $join := list "join" "managedclusters" (printf "object.%s != (oldObject == null ? '' : oldObject.%s)" $set $set) }}
---
# This configuration is complete except for the CA bundle, so that it refuses unchecked writes even before
# Trimtab first runs. It must match what Trimtab writes, or every upgrade would conflict.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: trimtab-placement
  labels: {{- include "trimtab.labels" . | nindent 4 }}
webhooks:
  {{- range list $bind $join }}
  - name: {{ index . 0 }}.placement.trimtab.dev
    admissionReviewVersions: [v1]
    failurePolicy: Fail
    sideEffects: None
    rules:
      - apiGroups: [cluster.open-cluster-management.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [{{ index . 1 }}]
        scope: "*"
    matchConditions:
      - {name: names-another-set, expression: {{ index . 2 | quote }}}
    clientConfig:
      service:
        name: trimtab
        namespace: {{ $.Release.Namespace | quote }}
        path: /validate
        port: {{ $.Values.service.port }}
  {{- end }}
{{- end }}
{{- else if .Values.placement.alone }}
{{- fail "placement.alone needs placement.enabled" }}
{{- end }}
