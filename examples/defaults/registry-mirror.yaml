# Images come from a mirror, so that nginx:1.27 becomes mirror.example.com/hub/library/nginx:1.27.
apiVersion: trimtab.dev/v1
kind: PodPolicy
metadata:
  name: registry-mirror
spec:
  images:
    - {from: docker.io, to: mirror.example.com/hub}
    - {from: ghcr.io, to: mirror.example.com/ghcr}
