apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: entrypoint-misspelt}
spec:
  entrypoint: mian  #! error mian | did you mean `main`?
  templates:
    - name: main
      container: {image: busybox, command: [date]}
