apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: resource-action-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      resource: {action: craete, manifest: "a: b"}  #! error craete | did you mean `create`?
