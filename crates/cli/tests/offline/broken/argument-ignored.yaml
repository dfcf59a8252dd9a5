apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: argument-ignored}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: a
            template: greet
            arguments:
              parameters: [{name: persno, value: x}]  #! warning persno | did you mean `person`?
    - name: greet
      inputs:
        parameters: [{name: person, default: you}]
      container: {image: busybox, command: [date]}
