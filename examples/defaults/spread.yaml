# The scheduler prefers to put the Pods of one workload in different zones, and on different hosts.
apiVersion: trimtab.dev/v1
kind: PodPolicy
metadata:
  name: spread
spec:
  pod:
    topologySpreadConstraints:
      - topologyKey: topology.kubernetes.io/zone
