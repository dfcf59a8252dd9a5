# Argo's own server, unchanged. Each request acts with the rights of the caller's token.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - deployment.yaml
  - rbac.yaml
labels:
  - pairs:
      app.kubernetes.io/name: argo-server
    includeTemplates: true
