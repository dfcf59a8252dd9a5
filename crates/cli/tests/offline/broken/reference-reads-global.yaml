apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: reference-reads-global}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: a
            templateRef: {name: reference-reads-global-tools, template: build}
    - name: work
      container: {image: busybox, command: [date]}
---
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata: {name: reference-reads-global-tools}
spec:
  templates:
    - name: build
      container: {image: busybox, command: [echo, "{{workflow.parameters.who}}"]}  #! error workflow.parameters | failed to resolve
