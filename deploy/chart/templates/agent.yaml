{{- define "trimtab.agentSelector" -}}
{{ include "trimtab.labels" . }}
app.kubernetes.io/component: agent
{{- end }}

{{- with .Values.agent }}
{{- if .enabled }}
{{- $config := deepCopy .config }}
{{- $on := dict }}
{{- range list "lldp" "hardware" "hostname" "network" }}
{{- if (get $config . | default dict).enabled }}{{ $_ := set $on . true }}{{ end }}
{{- end }}
{{- if not (or $on $config.files) }}{{ fail "agent.config enables no source: set lldp, files, hardware, hostname or network" }}{{ end }}
{{- $hostNetwork := or .hostNetwork $on.lldp $on.network $on.hostname }}
{{- /* LLDP needs an added capability, which only root keeps, and only root may read hardware serial numbers. */}}
{{- $asRoot := or $on.lldp $on.hardware }}

{{- /* A file that is on none of agent.volumeMounts is read from the node. Its whole directory is mounted, because a
mount of the file alone does not show a new file that is renamed over it. A system directory may hold keys, so there
only the file is mounted. */}}
{{- $systemDirectories := join "|" (list
  "/[^/]*"
  "/(home|var)/[^/]+"
  "/(boot|dev|proc|root|snap|sys|usr|var/log|var/snap|home/[^/]+/[.][^/]+)(/.*)?"
  "/etc/(apt|ceph|cloud|cni|containerd|containers|crio|default|docker|eks|etcd|iscsi|k0s|kubernetes|letsencrypt|netplan|NetworkManager|pki|rancher|security|ssh|ssl|sysconfig|systemd|wireguard)(/.*)?"
  "/(run|var/run|var/lib)/(cloud|cloud-init|containerd|containers|crio|docker|etcd|gardener-node-agent|k0s|k3s|kubelet|minikube|rancher|secrets|systemd|waagent)(/.*)?"
) }}
{{- $hostPaths := dict }}
{{- range $file := $config.files }}
{{- $isOnNode := not (contains "://" $file.path) }}
{{- range $.Values.agent.volumeMounts }}
{{- if hasPrefix (printf "%s/" (clean .mountPath)) (printf "%s/" (clean $file.path)) }}{{ $isOnNode = false }}{{ end }}
{{- end }}
{{- if $isOnNode }}
{{- if not (isAbs $file.path) }}{{ fail (printf "agent.config.files: the path %q must begin with a slash" $file.path) }}{{ end }}
{{- if regexMatch (printf "^(%s)$" $systemDirectories) (dir (clean $file.path)) }}
{{- $_ := set $hostPaths (clean $file.path) "File" }}
{{- else }}
{{- $_ := set $hostPaths (dir (clean $file.path)) "DirectoryOrCreate" }}
{{- end }}
{{- $_ := set $file "path" (printf "/host%s" (clean $file.path)) }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: trimtab-agent
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "trimtab.agentSelector" $ | nindent 4 }}
data:
  agent.yaml: {{ toYaml $config | quote }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: trimtab-agent
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "trimtab.agentSelector" $ | nindent 4 }}
spec:
  updateStrategy:
    # Many agents can restart at once, because a node's facts stay published while its agent is down.
    rollingUpdate: {maxUnavailable: 10%}
  selector:
    matchLabels: {{- include "trimtab.agentSelector" $ | nindent 6 }}
  template:
    metadata:
      labels: {{- include "trimtab.agentSelector" $ | nindent 8 }}
      annotations:
        checksum/config: {{ toYaml $config | sha256sum | quote }}
    spec:
      serviceAccountName: trimtab-agent
      enableServiceLinks: false
      {{- if $hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      # The agent tolerates every taint, because a policy may taint a node until the node's facts arrive.
      tolerations: [{operator: Exists}]
      nodeSelector: {{- toYaml .nodeSelector | nindent 8 }}
      {{- with .priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with $.Values.imagePullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- $context := dict "runAsNonRoot" true "seccompProfile" (dict "type" "RuntimeDefault") }}
      {{- $context = mergeOverwrite $context (deepCopy (.podSecurityContext | default dict)) }}
      {{- if $asRoot }}{{ $context = mergeOverwrite $context (dict "runAsNonRoot" false "runAsUser" 0 "runAsGroup" 65532) }}{{ end }}
      securityContext: {{- toYaml $context | nindent 8 }}
      containers:
        - name: agent
          image: {{ include "trimtab.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            - agent
            - --config=/etc/trimtab/agent/agent.yaml
            - --log-level={{ $.Values.logLevel }}
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            {{- with .env }}{{ toYaml . | nindent 12 }}{{ end }}
          resources: {{- toYaml .resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]{{ if $on.lldp }}, add: [NET_RAW]{{ end }}}
          volumeMounts:
            - {name: agent-config, mountPath: /etc/trimtab/agent, readOnly: true}
            {{- range $path, $_ := $hostPaths }}
            - {name: host-{{ sha256sum $path | trunc 8 }}, mountPath: {{ printf "/host%s" $path | quote }}, readOnly: true}
            {{- end }}
            {{- with .volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: agent-config, configMap: {name: trimtab-agent}}
        {{- /* A missing directory is created, so that the other sources still run. A file would become a false fact. */}}
        {{- range $path, $type := $hostPaths }}
        - {name: host-{{ sha256sum $path | trunc 8 }}, hostPath: {path: {{ quote $path }}, type: {{ $type }} }}
        {{- end }}
        {{- with .volumes }}{{ toYaml . | nindent 8 }}{{ end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: trimtab-agent
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "trimtab.agentSelector" $ | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trimtab-agent
  labels: {{- include "trimtab.agentSelector" $ | nindent 4 }}
rules:
  # The agent deletes nothing. Some clusters let only those who may delete an object change its owner.
  - {apiGroups: [trimtab.dev], resources: [nodefacts], verbs: [list, watch, create, update, delete]}
  # The agent reads its Node's uid, for the owner reference of the NodeFacts.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- with .securityContextConstraints }}
  - {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ quote . }}], verbs: [use]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: trimtab-agent
  labels: {{- include "trimtab.agentSelector" $ | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: trimtab-agent}
subjects:
  - {kind: ServiceAccount, name: trimtab-agent, namespace: {{ $.Release.Namespace | quote }}}
---
# RBAC cannot limit an agent to its own node's NodeFacts. This policy does, by the node name in the pod's token.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: trimtab-agent
  labels: {{- include "trimtab.agentSelector" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [trimtab.dev], apiVersions: ["*"], resources: [nodefacts], operations: [CREATE, UPDATE, DELETE]}
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == 'system:serviceaccount:{{ $.Release.Namespace }}:trimtab-agent'
  validations:
    - expression: >-
        request.userInfo.?extra[?'authentication.kubernetes.io/node-name'].orValue([]) ==
        [(request.operation == 'DELETE' ? oldObject : object).metadata.name]
      message: an agent may write only the NodeFacts of the node that its pod runs on
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: trimtab-agent
  labels: {{- include "trimtab.agentSelector" $ | nindent 4 }}
spec:
  policyName: trimtab-agent
  validationActions: [Deny]
{{- end }}
{{- end }}
