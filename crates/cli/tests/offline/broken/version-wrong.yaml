# argo accepts this
apiVersion: argoproj.io/v1  #! error argoproj.io/v1 | must be argoproj.io/v1alpha1
kind: Workflow
metadata: {name: version-wrong}
spec: {entrypoint: main, templates: [{name: main, suspend: {}}]}
