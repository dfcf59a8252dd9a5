# argo accepts this
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: windows}
spec:
  entrypoint: main
  templates:
    - name: main
      container: {image: busybox, command: [date]}
      nodeSelector: {kubernetes.io/os: windows}  #! error nodeSelector | not supported
