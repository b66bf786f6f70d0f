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
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [trimtab-placement]
    verbs: [list, watch, create, patch]
  # Nothing serves a webhook of this name, so one that is still registered would refuse every binding.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations]
    resourceNames: [trimtab-placement]
    verbs: [list, watch, delete]
  {{- if .Values.placement.alone }}
  - apiGroups: [cluster.open-cluster-management.io]
    resources: [managedclusters, managedclustersets/status, managedclustersetbindings/status]
    verbs: [patch]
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
{{- $set := "metadata.?labels[?'cluster.open-cluster-management.io/clusterset'].orValue('')" }}
{{- $bind := dict "to" "bind" "set" "object.metadata.name" "unless" "variables.isCluster || oldObject != null" }}
{{- $leave := dict "to" "join" "set" "variables.oldSet" "unless" "!variables.moves || variables.oldSet == ''" }}
{{- $join := dict "to" "join" "set" "variables.newSet" "unless" "!variables.moves || variables.newSet == ''" }}
---
# The chart declares this policy so that it holds before Trimtab first runs. It must match what Trimtab
# writes, or every upgrade would conflict.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: trimtab-placement
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [cluster.open-cluster-management.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE]
        resources: [managedclusters, managedclustersetbindings]
        scope: "*"
  variables:
    - {name: isCluster, expression: "request.resource.resource == 'managedclusters'"}
    - {name: oldSet, expression: "oldObject == null ? '' : oldObject.{{ $set }}"}
    - {name: newSet, expression: "object.{{ $set }}"}
    - {name: moves, expression: "variables.isCluster && variables.oldSet != variables.newSet"}
  validations:
    - expression: >-
        variables.isCluster || oldObject != null && object.?spec == oldObject.?spec
        || object.?spec.?clusterSet.orValue('') == object.metadata.name
      message: a ManagedClusterSetBinding must have the name of its spec.clusterSet
    {{- range list $bind $leave $join }}
    - expression: >-
        {{ .unless }} ||
        authorizer.group('cluster.open-cluster-management.io').resource('managedclustersets').subresource('{{ .to }}').name({{ .set }}).check('create').allowed()
      messageExpression: "request.userInfo.username + ' needs create on managedclustersets/{{ .to }} for the set ' + {{ .set }}"
      reason: Forbidden
    {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: trimtab-placement
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  policyName: trimtab-placement
  validationActions: [Deny]
{{- else if .Values.placement.alone }}
{{- fail "placement.alone needs placement.enabled" }}
{{- end }}
