apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: dependency-not-declared}
spec:
  entrypoint: main
  templates:
    - name: main
      dag:
        tasks:
          - {name: a, template: greet, arguments: {parameters: [{name: person, value: x}]}}
          - name: b  #! error b | missing dependency 'a'
            template: greet
            arguments: {parameters: [{name: person, value: "{{tasks.a.outputs.result}}"}]}
    - name: greet
      inputs:
        parameters: [{name: person}]
      outputs:
        parameters: [{name: reply, valueFrom: {path: /reply}}]
      container: {image: busybox, command: [date]}
