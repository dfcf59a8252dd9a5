apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: argument-missing}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: a  #! error a | did you mean `person` for `persno`?
            template: greet
            arguments:
              parameters: [{name: persno, value: x}]
    - name: greet
      inputs:
        parameters: [{name: person}]
      outputs:
        parameters: [{name: reply, valueFrom: {path: /reply}}]
      container: {image: busybox, command: [date]}
