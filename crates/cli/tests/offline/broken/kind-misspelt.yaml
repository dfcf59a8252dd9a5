apiVersion: argoproj.io/v1alpha1
kind: Worklfow  #! error Worklfow | did you mean `Workflow`?
metadata: {name: kind-misspelt}
spec: {entrypoint: main, templates: [{name: main, suspend: {}}]}
