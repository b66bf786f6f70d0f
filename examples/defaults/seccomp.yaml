# Pods run under the container runtime's own seccomp profile, and their processes cannot gain privileges.
apiVersion: trimtab.dev/v1
kind: PodPolicy
metadata:
  name: seccomp
spec:
  pod:
    securityContext:
      seccompProfile: {type: RuntimeDefault}
  containers:
    - securityContext: {allowPrivilegeEscalation: false}
