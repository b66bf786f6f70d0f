# A container goes on serving for five seconds after its Pod is deleted, until every Node has stopped sending it traffic.
apiVersion: trimtab.dev/v1
kind: PodPolicy
metadata:
  name: graceful-shutdown
spec:
  match:
    ownerKinds: [Deployment, StatefulSet]
  containers:
    - lifecycle:
        preStop:
          sleep: {seconds: 5}
