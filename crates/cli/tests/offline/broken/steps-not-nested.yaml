apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: steps-not-nested}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - name: a  #! error a | a dash is missing
          template: work
    - name: work
      container: {image: busybox, command: [date]}
