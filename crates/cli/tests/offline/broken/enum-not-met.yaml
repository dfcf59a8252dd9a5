apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: enum-not-met}
spec:
  entrypoint: main
  arguments:
    parameters:
      - {name: size, value: huge, enum: [small, large]}  #! error huge | should be present
  templates: [{name: main, suspend: {}}]
