# Lets each controller scale its own Deployment to its load. docs/autoscaler.md has the settings.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - rbac.yaml
patches:
  - path: configmap.yaml
