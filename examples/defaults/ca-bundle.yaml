# Containers get the organisation's certificates from the ConfigMap ca-bundle. The volume is optional, so that a Pod
# also starts in a namespace that lacks it.
apiVersion: trimtab.dev/v1
kind: PodPolicy
metadata:
  name: ca-bundle
spec:
  pod:
    volumes:
      - name: ca-bundle
        configMap: {name: ca-bundle, optional: true}
  containers:
    - volumeMounts:
        - {name: ca-bundle, mountPath: /etc/ssl/organisation, readOnly: true}
