# Pods carry the labels that a cost report groups by. A value on the workload wins over one on the Namespace.
apiVersion: trimtab.dev/v1
kind: MetadataPolicy
metadata:
  name: cost-labels
spec:
  match:
    resources: [pods]
  copyLabels:
    workload: [team, cost.example.com/*]
    namespace: [team, cost.example.com/*]
