{{- $kinds := dict "MetadataPolicy" .Values.metadataPolicies "BudgetPolicy" .Values.budgetPolicies "NodePolicy" .Values.nodePolicies }}
{{- range $kind, $policies := $kinds }}
{{- range $name, $spec := $policies }}
{{- /* A later values file can remove a policy by setting its spec to null. */}}
{{- if kindIs "map" $spec }}
---
apiVersion: trimtab.dev/v1
kind: {{ $kind }}
metadata:
  name: {{ quote $name }}
  labels: {{- include "trimtab.labels" $ | nindent 4 }}
spec: {{- set (deepCopy $spec) "deletionPolicy" ($spec.deletionPolicy | default "Keep") | toYaml | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
