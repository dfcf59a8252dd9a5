# All that a workflow's pods need, given to a namespace's default service account:
#   kubectl apply --namespace NAMESPACE -k deploy/base/workflow-role
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
