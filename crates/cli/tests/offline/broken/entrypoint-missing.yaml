apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: entrypoint-missing}
spec:  #! error spec | spec.entrypoint is required
  templates:
    - {name: main, suspend: {}}
