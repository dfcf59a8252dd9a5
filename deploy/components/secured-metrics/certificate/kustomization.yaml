# Has cert-manager fill the Secret argosy-metrics. List it beside secured-metrics.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - certificate.yaml
