apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: reference-missing}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: a
            templateRef: {name: tools, template: build}  #! error tools | give the file of WorkflowTemplate/tools too
    - name: work
      container: {image: busybox, command: [date]}
