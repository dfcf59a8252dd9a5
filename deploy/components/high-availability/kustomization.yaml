# Two replicas of each of our Deployments, on different nodes and in different zones where they can be.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - budgets.yaml
patches:
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/part-of=argosy}
    path: deployment.yaml
