# A container that requests nothing gets a small request, so that the scheduler counts it.
apiVersion: trimtab.dev/v1
kind: PodPolicy
metadata:
  name: requests
spec:
  containers:
    - resources:
        requests: {cpu: 50m, memory: 64Mi}
