# argo accepts this
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: My_Workflow}  #! error My_Workflow | Kubernetes refuses
spec: {entrypoint: main, templates: [{name: main, suspend: {}}]}
