# A small application to try `trimtab plan` on.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
  labels: {team: checkout}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, namespace: shop}
spec:
  replicas: 3
  selector: {matchLabels: &web {app: web}}
  template:
    metadata: {labels: *web}
    spec: {containers: [{name: web, image: registry.example.com/web:1}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cache
  namespace: shop
  labels: {team: storage}
spec:
  replicas: 1
  selector: {matchLabels: &cache {app: cache}}
  template:
    metadata: {labels: *cache}
    spec: {containers: [{name: cache, image: registry.example.com/cache:1}]}
