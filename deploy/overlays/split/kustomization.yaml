# Argosy for the whole cluster, with one Deployment for each component:
#   kubectl apply --server-side -k deploy/overlays/split
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: argo
resources:
  - namespace.yaml
  - ../../base/crds
  - ../../base/cron-controller
  - ../../base/gc-controller
  - ../../base/user-roles
  - ../../base/webhook
  - ../../base/workflow-controller
