# Labels workloads, Pods and Services with the team and cost center of their Namespace, and links to a runbook.
apiVersion: trimtab.dev/v1
kind: MetadataPolicy
metadata:
  name: ownership
spec:
  match:
    resources: [deployments.apps, statefulsets.apps, pods, services]
    namespaceSelector:
      matchExpressions:
        - {key: team, operator: Exists}
  labels:
    team: "{{ namespace.metadata.labels.team }}"
    cost-center: "{{ namespace.metadata.labels['cost-center'] | default('shared') }}"
  annotations:
    example.com/runbook: "https://runbooks.example.com/{{ namespace.metadata.name }}"
