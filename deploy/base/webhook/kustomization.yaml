apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - admission.yaml
  - deployment.yaml
  - rbac.yaml
labels:
  - pairs:
      app.kubernetes.io/name: webhook
      app.kubernetes.io/part-of: argosy
    includeTemplates: true
