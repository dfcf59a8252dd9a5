# Argosy for the whole cluster, with every controller in one Deployment:
#   kubectl apply --server-side -k deploy/overlays/all-in-one
# The Deployment keeps the name workflow-controller, so moving from or to `split` is a rolling update of it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: argo
resources:
  - ../split
  - rbac.yaml
patches:
  - target: {kind: Deployment, name: cron-controller|gc-controller|webhook}
    patch: |
      $patch: delete
      apiVersion: apps/v1
      kind: Deployment
      metadata:
        name: any
  - path: deployment.yaml
labels:
  - pairs:
      app.kubernetes.io/part-of: argosy
