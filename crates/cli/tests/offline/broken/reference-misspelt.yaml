apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: reference-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: a
            templateRef: {name: reference-misspelt-tools, template: biuld}  #! error biuld | did you mean `build`?
    - name: work
      container: {image: busybox, command: [date]}
---
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata: {name: reference-misspelt-tools}
spec:
  templates:
    - name: build
      container: {image: busybox, command: [echo, "x"]}
