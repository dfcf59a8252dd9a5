# What deleting artifacts needs, given to a namespace's default service account:
#   kubectl apply --namespace NAMESPACE -k deploy/base/artifact-gc-role
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
