# The certificate signs itself, so each renewal also changes the `ca.crt` that Prometheus trusts.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: argosy-metrics
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: argosy-metrics
spec:
  commonName: argosy-metrics
  dnsNames: [argosy-metrics]
  duration: 8760h
  usages: [digital signature, key encipherment, server auth]
  secretName: argosy-metrics
  issuerRef: {kind: Issuer, name: argosy-metrics}
