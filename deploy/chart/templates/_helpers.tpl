{{/* Names are fixed: a cluster has one Trimtab, as it has one webhook configuration `trimtab`. */}}

{{- define "trimtab.labels" -}}
app.kubernetes.io/name: trimtab
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "trimtab.selector" -}}
{{ include "trimtab.labels" . }}
app.kubernetes.io/component: controller
{{- end }}

{{- define "trimtab.image" -}}
{{- with .Values.image -}}
{{ .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end }}
{{- end }}
{{- end }}

{{/* The user is left to the image, because OpenShift refuses a pod that names one. */}}
{{- define "trimtab.podSecurityContext" -}}
{{- $restricted := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
{{- mergeOverwrite $restricted (.Values.podSecurityContext | default dict) | toYaml }}
{{- end }}
