# Containers reach the internet through a proxy. Add your own Pod, Service and Node ranges to NO_PROXY before you
# apply this, or their calls to the API server and to each other go to the proxy too.
apiVersion: trimtab.dev/v1
kind: PodPolicy
metadata:
  name: proxy
spec:
  match:
    namespaceSelector:
      matchLabels: {egress: proxy}
  containers:
    - env:
        - {name: HTTP_PROXY, value: "http://proxy.example.com:3128"}
        - {name: HTTPS_PROXY, value: "http://proxy.example.com:3128"}
        - {name: NO_PROXY, value: "localhost,127.0.0.1,.svc,.cluster.local,10.0.0.0/8"}
