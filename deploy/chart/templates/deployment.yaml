{{- /* `helm upgrade --reuse-values` does not see the defaults of values that the installed chart lacks. */}}
{{- $ports := merge (deepCopy (.Values.ports | default dict)) (dict "webhook" 9443 "admin" 8080) -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: trimtab
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trimtab.selector" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- /* On the host network each pod needs a node of its own, and there may be none to spare for one more. */}}
    rollingUpdate: {{ if .Values.hostNetwork }}{maxSurge: 0, maxUnavailable: 1}{{ else }}{maxSurge: 1, maxUnavailable: 0}{{ end }}
  selector:
    matchLabels: {{- include "trimtab.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "trimtab.selector" . | fromYaml | mergeOverwrite (deepCopy .Values.podLabels) | toYaml | nindent 8 }}
      {{- $annotations := deepCopy .Values.podAnnotations }}
      {{- /* Trimtab reads the client CA only when it starts, so a new one must restart the pods. */}}
      {{- with .Values.tls.clientCA }}{{ $_ := set $annotations "checksum/client-ca" (sha256sum .) }}{{ end }}
      {{- with $annotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: trimtab
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      securityContext: {{- include "trimtab.podSecurityContext" . | nindent 8 }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{- include "trimtab.selector" . | nindent 14 }}
      {{- /* Anti-affinity spreads the pods over nodes. A second spread constraint would not do,
      because the scheduler ignores both constraints on nodes that have no zone. */}}
      {{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "trimtab.selector" . | fromYaml)) }}
      {{- $apart := dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $term)) }}
      affinity: {{- merge (deepCopy .Values.affinity) (dict "podAntiAffinity" $apart) | toYaml | nindent 8 }}
      {{- range list "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" }}
      {{- if get $.Values . }}{{ pick $.Values . | toYaml | nindent 6 }}{{ end }}
      {{- end }}
      containers:
        - name: trimtab
          image: {{ include "trimtab.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --namespace={{ .Release.Namespace }}
            - --webhook-service=trimtab
            - --webhook-service-port={{ .Values.service.port }}
            {{- /* A default is not passed as a flag, so that extraArgs can set it instead. */}}
            {{- if ne (int $ports.webhook) 9443 }}
            - --webhook-listen=:{{ $ports.webhook }}
            {{- end }}
            {{- if ne (int $ports.admin) 8080 }}
            - --admin-listen=:{{ $ports.admin }}
            {{- end }}
            {{- if hasKey .Values "systemNamespaces" }}
            - --system-namespaces={{ join "," .Values.systemNamespaces }}
            {{- end }}
            {{- range $name, $value := .Values.cluster }}
            {{- /* The kubelet would expand $(NAME). */}}
            - {{ printf "--cluster-value=%s=%s" $name $value | replace "$" "$$" | quote }}
            {{- end }}
            - --shutdown-delay=5s
            - --log-level={{ .Values.logLevel }}
            {{- if .Values.tls.existingSecret }}
            - --tls-dir=/etc/trimtab/tls
            {{- end }}
            {{- if .Values.tls.clientCA }}
            - --client-ca=/etc/trimtab/client-ca/ca.crt
            {{- end }}
            {{- if (.Values.drains).enabled }}
            - --drains
            {{- end }}
            {{- if .Values.placement.enabled }}
            - --placement{{ if .Values.placement.alone }}-alone{{ end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: webhook, containerPort: {{ $ports.webhook }}}
            - {name: admin, containerPort: {{ $ports.admin }}}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: admin}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          {{- if or .Values.tls.existingSecret .Values.tls.clientCA }}
          volumeMounts:
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/trimtab/tls, readOnly: true}
            {{- end }}
            {{- if .Values.tls.clientCA }}
            - {name: client-ca, mountPath: /etc/trimtab/client-ca, readOnly: true}
            {{- end }}
      volumes:
        {{- with .Values.tls.existingSecret }}
        - {name: tls, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- if .Values.tls.clientCA }}
        - {name: client-ca, configMap: {name: trimtab-client-ca}}
        {{- end }}
          {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: trimtab
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "trimtab.selector" . | nindent 6 }}
