apiVersion: v2
name: trimtab
description: Sets labels, annotations and disruption budgets on Kubernetes objects, and puts them back when they drift.
type: application
version: 0.1.0
appVersion: 0.1.0
# Match conditions and ValidatingAdmissionPolicy are stable from here on.
kubeVersion: ">=1.30.0-0"
