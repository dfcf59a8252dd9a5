apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: dependency-cycle}
spec:
  entrypoint: main
  templates:
    - name: main
      dag:
        tasks:  #! error tasks | cycle detected
          - {name: a, template: work, dependencies: [b]}
          - {name: b, template: work, dependencies: [a]}
    - name: work
      container: {image: busybox, command: [date]}
