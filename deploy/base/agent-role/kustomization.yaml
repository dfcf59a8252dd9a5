# What HTTP and plugin templates need besides, given to a namespace's default service account:
#   kubectl apply --namespace NAMESPACE -k deploy/base/agent-role
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - rbac.yaml
