apiVersion: v1
kind: ServiceAccount
metadata:
  name: trimtab
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trimtab
  labels: {{- include "trimtab.labels" . | nindent 4 }}
rules:
  - apiGroups: [trimtab.dev]
    resources: [metadatapolicies, budgetpolicies, drainpolicies, nodepolicies, podpolicies, nodefacts]
    verbs: [get, list, watch]
  # Trimtab makes each Node the owner of its NodeFacts. Some clusters allow that only to those who may delete them.
  - apiGroups: [trimtab.dev]
    resources: [nodefacts]
    verbs: [patch, delete]
  - apiGroups: [trimtab.dev]
    resources: [metadatapolicies/status, budgetpolicies/status, drainpolicies/status, nodepolicies/status, podpolicies/status]
    verbs: [patch]
  - apiGroups: [trimtab.dev]
    resources: [trimtabreports]
    verbs: [list, watch, create]
  - apiGroups: [trimtab.dev]
    resources: [trimtabreports/status]
    verbs: [patch]
  # A PodPolicy checks its defaults against these, and finds in Events that a workload's Pods are refused.
  - {apiGroups: [""], resources: [events, limitranges, serviceaccounts], verbs: [get, list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
  # The report warns of a quota that Trimtab's budgets fill.
  - {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
  # For the report's section on Flux.
  - apiGroups: [source.toolkit.fluxcd.io]
    resources: [buckets, externalartifacts, gitrepositories, helmcharts, helmrepositories, ocirepositories]
    verbs: [list]
  - {apiGroups: [source.extensions.fluxcd.io], resources: [artifactgenerators], verbs: [list]}
  - {apiGroups: [kustomize.toolkit.fluxcd.io], resources: [kustomizations], verbs: [list]}
  - {apiGroups: [helm.toolkit.fluxcd.io], resources: [helmreleases], verbs: [list]}
  - {apiGroups: [notification.toolkit.fluxcd.io], resources: [alerts, providers, receivers], verbs: [list]}
  - apiGroups: [image.toolkit.fluxcd.io]
    resources: [imagepolicies, imagerepositories, imageupdateautomations]
    verbs: [list]
  # To notice a kind that arrives later, and to tell an uninstall from a deletion.
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [trimtab]
    verbs: [list, watch, create, patch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [get, create]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch, create, patch, delete]
  # The kinds that policies can match as installed.
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, pods, services]
    verbs: [get, list, watch, patch]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, replicasets, statefulsets]
    verbs: [get, list, watch, patch]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [get, list, watch, patch]
  - apiGroups: [networking.k8s.io]
    resources: [ingresses]
    verbs: [get, list, watch, patch]
  - apiGroups: [argoproj.io]
    resources: [rollouts]
    verbs: [get, list, watch, patch]
  {{- with .Values.rbac.extraRules }}{{ toYaml . | nindent 2 }}{{ end }}
---
# Bind this to the teams that are to run `trimtab explain` and `trimtab plan` in their own namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trimtab-view
  labels: {{- include "trimtab.labels" . | nindent 4 }}
rules:
  - apiGroups: [trimtab.dev]
    resources: [metadatapolicies, budgetpolicies, drainpolicies, nodepolicies, podpolicies]
    verbs: [get, list, watch]
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get, list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [get, list, watch]}
---
# Kubernetes fills in its rules.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trimtab-aggregated
  labels: {{- include "trimtab.labels" . | nindent 4 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {trimtab.dev/aggregate-to-trimtab: "true"}
{{- range list "trimtab" "trimtab-aggregated" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ . }}
  labels: {{- include "trimtab.labels" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ . }}}
subjects:
  - {kind: ServiceAccount, name: trimtab, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: trimtab
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
rules:
  # RBAC cannot limit a plain create to one name.
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [trimtab], verbs: [get, update]}
  - {apiGroups: [""], resources: [configmaps], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [trimtab-ledger], verbs: [get, list, watch, update]}
  - {apiGroups: [""], resources: [secrets], verbs: [create]}
  - {apiGroups: [""], resources: [secrets], resourceNames: [trimtab-key], verbs: [list, watch, update]}
  {{- if not .Values.tls.existingSecret }}
  - {apiGroups: [""], resources: [secrets], resourceNames: [trimtab-tls], verbs: [list, watch, update]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: trimtab
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: trimtab}
subjects:
  - {kind: ServiceAccount, name: trimtab, namespace: {{ .Release.Namespace | quote }}}
