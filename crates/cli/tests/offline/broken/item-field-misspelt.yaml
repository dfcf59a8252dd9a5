apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: item-field-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: a
            template: greet
            withItems: [{person: x}]
            arguments:
              parameters: [{name: person, value: "{{item.preson}}"}]  #! error item.preson | `item.person`
    - name: greet
      inputs:
        parameters: [{name: person}]
      outputs:
        parameters: [{name: reply, valueFrom: {path: /reply}}]
      container: {image: busybox, command: [date]}
