{{- $kinds := dict "MetadataPolicy" .Values.metadataPolicies "BudgetPolicy" .Values.budgetPolicies "DrainPolicy" .Values.drainPolicies "NodePolicy" .Values.nodePolicies "PodPolicy" .Values.podPolicies }}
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
{{- $keep := ternary dict (dict "deletionPolicy" ($spec.deletionPolicy | default "Keep")) (has $kind (list "DrainPolicy" "PodPolicy")) }}
spec: {{- mergeOverwrite (deepCopy $spec) $keep | toYaml | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
