# While a Node is drained, a Deployment that cannot spare a Pod gets the replacement first.
# Trimtab must be installed with the chart's value drains.enabled.
apiVersion: trimtab.dev/v1
kind: DrainPolicy
metadata:
  name: default
spec:
  when: Needed
  timeout: 90s
