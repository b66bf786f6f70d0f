# A name with two or more dots is looked up as it is, before the cluster's search domains are tried.
apiVersion: trimtab.dev/v1
kind: PodPolicy
metadata:
  name: dns
spec:
  pod:
    dnsConfig:
      options:
        - {name: ndots, value: "2"}
