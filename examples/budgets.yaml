# Lets a drain take one pod of each Deployment or StatefulSet at a time.
apiVersion: trimtab.dev/v1
kind: BudgetPolicy
metadata:
  name: default
spec:
  maxUnavailable: 1
  # A pod that is not ready can always be evicted.
  unhealthyPodEvictionPolicy: AlwaysAllow
