apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: image-missing}
spec:
  entrypoint: main
  templates:
    - name: main
      container: {command: [date]}  #! error container | image may not be empty
