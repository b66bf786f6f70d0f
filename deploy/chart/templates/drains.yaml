{{- $hook := "" }}
{{- if (.Values.drains).enabled }}
{{- $hook = "post-delete" }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trimtab-drains
  labels: {{- include "trimtab.labels" . | nindent 4 }}
rules:
  # Trimtab deletes no Pod. Some clusters let only those who may delete one change its owner.
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trimtab-drains
  labels: {{- include "trimtab.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trimtab-drains}
subjects:
  - {kind: ServiceAccount, name: trimtab, namespace: {{ .Release.Namespace | quote }}}
{{- else if lookup "rbac.authorization.k8s.io/v1" "ClusterRole" "" "trimtab-drains" }}
{{- /* This upgrade turns drains off. */}}
{{- $hook = "post-upgrade,post-rollback" }}
{{- end }}

{{- /* The Job runs once Trimtab can detach no more Pods, and so it needs permissions of its own. */}}
{{- if $hook }}
{{- $annotations := dict "helm.sh/hook" $hook "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $metadata := dict "name" "trimtab-reattach" "labels" (include "trimtab.labels" . | fromYaml) "annotations" $annotations }}
{{- $namespaced := set (deepCopy $metadata) "namespace" .Release.Namespace }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- toYaml $namespaced | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- toYaml $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch, delete]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trimtab-reattach}
subjects:
  - {kind: ServiceAccount, name: trimtab-reattach, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
{{- $_ := set $namespaced.annotations "helm.sh/hook-weight" "1" }}
metadata: {{- toYaml $namespaced | nindent 2 }}
spec:
  backoffLimit: 3
  template:
    metadata:
      labels: {{- include "trimtab.labels" . | nindent 8 }}
    spec:
      serviceAccountName: trimtab-reattach
      restartPolicy: Never
      enableServiceLinks: false
      securityContext: {{- include "trimtab.podSecurityContext" . | nindent 8 }}
      {{- range list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- if get $.Values . }}{{ pick $.Values . | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      containers:
        - name: reattach
          image: {{ include "trimtab.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [reattach]
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}
