# Pods get the pull secret registry-login. Trimtab does not create that Secret, so copy it to each namespace.
apiVersion: trimtab.dev/v1
kind: PodPolicy
metadata:
  name: pull-secrets
spec:
  pod:
    imagePullSecrets:
      - name: registry-login
