apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: output-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - {name: first, template: greet, arguments: {parameters: [{name: person, value: x}]}}
        - - name: second
            template: greet
            arguments:
              parameters:
                - name: person
                  value: "said {{steps.first.outputs.parameters.repyl}}"  #! error steps.first | `steps.first.outputs.parameters.reply`
    - name: greet
      inputs:
        parameters: [{name: person}]
      outputs:
        parameters: [{name: reply, valueFrom: {path: /reply}}]
      container: {image: busybox, command: [date]}
