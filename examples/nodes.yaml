# Gives each node the zone that its agent reads from a file, and its own delay before disruptive changes.
apiVersion: trimtab.dev/v1
kind: NodePolicy
metadata:
  name: topology
spec:
  # In this mode, Trimtab keeps a zone that the cloud provider has already set.
  mode: Default
  labels:
    topology.kubernetes.io/zone: "{{ facts.files.zone }}"
  stagger:
    maxDelay: 5m
