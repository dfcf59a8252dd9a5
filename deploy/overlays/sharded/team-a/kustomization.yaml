# Serves the namespaces that have the label argosy.io/pool=team-a. Copy this folder for each pool.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../base/pool
nameSuffix: -team-a
labels:
  - pairs:
      argosy.io/pool: team-a
    includeSelectors: true
