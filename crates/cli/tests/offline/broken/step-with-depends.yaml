apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: step-with-depends}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - {name: a, template: work}
          - {name: b, template: work, depends: a}  #! error depends | only DAG tasks have it
    - name: work
      container: {image: busybox, command: [date]}
