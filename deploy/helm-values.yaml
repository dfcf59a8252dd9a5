# Values for Argo's chart `argo-workflows` that put Argosy in place of its controller and executor.
controller:
  image: {registry: localhost, repository: argosy/argosy, tag: dev}
executor:
  image: {registry: localhost, repository: argosy/supervisor, tag: dev}
