apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: loop-too-wide}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - {name: each, template: work, withSequence: {count: 1000}}  #! warning withSequence | `parallelism`
    - name: work
      container: {image: busybox, command: [date]}
