apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: step-name-repeated}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - {name: a, template: work}
        - - {name: a, template: work}  #! error a, | is not unique
    - name: work
      container: {image: busybox, command: [date]}
