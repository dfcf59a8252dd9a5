apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: two-template-types}
spec:
  entrypoint: main
  templates:
    - name: main  #! error main | multiple template types
      suspend: {}
      container: {image: busybox, command: [date]}
