# A long-lived authority signs the certificate, so that what the API server trusts stays the same across renewals.
# The webhook copies `ca.crt` from its Secret to its configurations, so cert-manager's CA injector is not needed.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: argosy-self-signed
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: argosy-webhook-authority
spec:
  isCA: true
  commonName: Argosy webhook authority
  duration: 87600h
  secretName: argosy-webhook-authority
  issuerRef: {kind: Issuer, name: argosy-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: argosy-webhook-authority
spec:
  ca:
    secretName: argosy-webhook-authority
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: argosy-webhook
spec:
  # The middle part is the namespace that Argosy is installed in.
  dnsNames: [argosy-webhook.argo.svc]
  usages: [digital signature, key encipherment, server auth]
  secretName: argosy-webhook
  issuerRef: {kind: Issuer, name: argosy-webhook-authority}
