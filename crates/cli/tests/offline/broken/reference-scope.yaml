apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: reference-scope}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: a
            templateRef: {name: reference-scope-tools, template: build}  #! error reference-scope | clusterScope: true
    - name: work
      container: {image: busybox, command: [date]}
---
apiVersion: argoproj.io/v1alpha1
kind: ClusterWorkflowTemplate
metadata: {name: reference-scope-tools}
spec:
  templates:
    - name: build
      container: {image: busybox, command: [echo, "x"]}
