# Has cert-manager issue the webhook's certificate, in place of the one that Trimtab manages itself.
# Apply this, then install the chart with tls.existingSecret=trimtab-webhook-tls. Trimtab registers
# the Secret's ca.crt as the CA bundle, so do not use cert-manager's CA injector as well.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: trimtab-self-signed
  namespace: trimtab-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: trimtab-webhook-ca
  namespace: trimtab-system
spec:
  isCA: true
  commonName: trimtab-webhook-ca
  secretName: trimtab-webhook-ca
  duration: 87600h # ten years
  privateKey:
    algorithm: ECDSA
    size: 256
    # Replicas see a renewed Secret at different times. If the CA keeps its key, its old and new
    # certificates each verify both serving certificates, so no call fails meanwhile.
    rotationPolicy: Never
  issuerRef:
    kind: Issuer
    name: trimtab-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: trimtab-webhook-ca
  namespace: trimtab-system
spec:
  ca:
    secretName: trimtab-webhook-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: trimtab-webhook
  namespace: trimtab-system
spec:
  secretName: trimtab-webhook-tls
  # This is the only name by which the API server calls a Service.
  dnsNames: [trimtab.trimtab-system.svc]
  usages: [digital signature, server auth]
  duration: 2160h # 90 days
  renewBefore: 720h # 30 days
  privateKey:
    algorithm: ECDSA
    size: 256
    rotationPolicy: Always
  issuerRef:
    kind: Issuer
    name: trimtab-webhook-ca
