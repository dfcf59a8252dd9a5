# Has cert-manager issue the webhook's certificate. Add it to an overlay's `components`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - certificate.yaml
