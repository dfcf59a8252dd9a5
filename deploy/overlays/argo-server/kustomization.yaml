# The split install beside the stock Argo Server, for its API and web page:
#   kubectl apply --server-side -k deploy/overlays/argo-server
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: argo
resources:
  - ../split
  - ../../base/argo-server
