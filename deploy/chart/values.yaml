# The default values of Trimtab's Helm chart.

image:
  # No image is published: build one from the Dockerfile, push it, and name it here.
  repository: trimtab
  # If the tag is empty, the chart's appVersion is used.
  tag: ""
  # If a digest is set, it is used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# The policies to install, as maps from a policy's name to its spec. Helm does not evaluate the templates
# in them. Their deletionPolicy defaults to Keep, so that an uninstall removes nothing that they have set.
metadataPolicies: {}
budgetPolicies: {}
drainPolicies: {}
nodePolicies: {}
podPolicies: {}

# Texts that describe this cluster, such as {name: prod-eu}. A template reads that one as cluster.name.
cluster: {}

drains:
  # If true, DrainPolicies are in force, and Trimtab gets the permission to delete Pods, which it needs in order to
  # change a Pod's owner. An uninstall then runs a Job that gives every detached Pod back to its ReplicaSet.
  enabled: false

placement:
  # If true, Trimtab schedules Placements in place of Open Cluster Management's placement controller.
  enabled: false
  # Set this as well as `enabled` if Open Cluster Management is not installed. Trimtab then also does the
  # hub's work that placement depends on. Install the CRDs from `trimtab crds --placement` first.
  alone: false

replicas: 2
# These resources are enough for 5,000 Deployments, 50,000 Pods and 1,000 Nodes. See docs/performance.md.
resources:
  requests: {cpu: 50m, memory: 160Mi}
  limits: {memory: 256Mi}
logLevel: info
# Additional flags for `trimtab run`.
extraArgs: []

# Policies leave these namespaces alone, besides kube-system, kube-node-lease and Trimtab's own. In a name, * stands
# for any text. A list that you set replaces this one.
systemNamespaces: [openshift, openshift-*, gke-gmp-system, gke-managed-*]

service:
  port: 443
# The ports that the pods listen on. The API server must be able to reach the webhook's.
ports:
  webhook: 9443
  admin: 8080
# Set this if the API server cannot reach the addresses of pods. Both ports must then be free on the nodes.
hostNetwork: false

rbac:
  # Additional ClusterRole rules, so that policies can match more kinds. Each kind needs get, list, watch and
  # patch. You can also put the rules in a ClusterRole with the label trimtab.dev/aggregate-to-trimtab: "true".
  extraRules: []

tls:
  # The name of a Secret with tls.crt, tls.key and ca.crt for the webhook. If it is empty, Trimtab issues
  # and rotates its own certificate.
  existingSecret: ""
  # A CA certificate in PEM. If it is set, the webhook serves only clients that have a certificate from this CA.
  # Otherwise it serves only clients that know the secret path in its configuration.
  clientCA: ""

# The agent is a DaemonSet that publishes each node's facts, for NodePolicies. See docs/agent.md.
agent:
  enabled: false
  # The agent's configuration, which enables its sources: lldp, files, hardware, hostname and network.
  # The pod gets only the privileges and mounts that the enabled sources need.
  config: {}
  # Set this if the agent reads a URL that only the node can reach. The lldp, hostname and network
  # sources use the host network even if this is false.
  hostNetwork: false
  # Additional volumes and mounts, for files that are not on the node, such as those of a ConfigMap.
  volumes: []
  volumeMounts: []
  # Additional environment variables, such as SSL_CERT_FILE.
  env: []
  resources:
    requests: {cpu: 5m, memory: 24Mi}
    limits: {memory: 48Mi}
  nodeSelector: {kubernetes.io/os: linux}
  priorityClassName: ""
  # Additions to the pod's security context. The lldp and hardware sources run as root whatever this says.
  podSecurityContext: {}
  # On OpenShift, the SecurityContextConstraints that the agent may use. It needs `privileged` unless it reads only
  # URLs and its own volumes.
  securityContextConstraints: ""

networkPolicy:
  enabled: false
  # The NetworkPolicy peers that may call the webhook. They must include the API servers, usually as an ipBlock.
  webhookFrom: []
  # The peers that may reach the metrics port. If the list is empty, any peer may.
  metricsFrom: []

monitoring:
  # The ServiceMonitor and the PrometheusRule need the Prometheus Operator's CRDs.
  serviceMonitor: false
  prometheusRule: false
  # If true, the chart creates a ConfigMap with a dashboard, for Grafana's dashboard sidecar.
  dashboard: false
  # Labels for all three objects, such as those by which your Prometheus selects them.
  labels: {}

podAnnotations: {}
podLabels: {}
# Additions to the replicas' security context. Without runAsUser, they run as the image's user or the platform's choice.
podSecurityContext: {}
priorityClassName: ""
nodeSelector: {}
tolerations: []
affinity: {}
