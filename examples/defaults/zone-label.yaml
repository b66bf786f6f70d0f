# A Pod gets its Node's zone and region as labels, just after it is scheduled.
apiVersion: trimtab.dev/v1
kind: MetadataPolicy
metadata:
  name: zone-label
spec:
  match:
    resources: [pods]
  copyLabels:
    node: [topology.kubernetes.io/*]
