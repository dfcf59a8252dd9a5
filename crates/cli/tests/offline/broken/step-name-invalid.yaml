apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: step-name-invalid}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - {name: a_b, template: work}  #! error a_b | is invalid
    - name: work
      container: {image: busybox, command: [date]}
