# The Pods of Deployments and Jobs go to the spot pool if their Namespace asks for it.
apiVersion: trimtab.dev/v1
kind: PodPolicy
metadata:
  name: spot-pool
spec:
  match:
    ownerKinds: [Deployment, Job]
    namespaceSelector:
      matchLabels: {capacity: spot}
  pod:
    nodeSelector: {pool: spot}
    tolerations:
      - {key: pool, value: spot, effect: NoSchedule}
