# The split install, with the workflows shared among replicas, and a pool for one tenant:
#   kubectl apply --server-side -k deploy/overlays/sharded
#   kubectl label namespace NAMESPACE argosy.io/pool=team-a
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: argo
resources:
  - ../split
  - team-a
replicas:
  - {name: workflow-controller, count: 2}
