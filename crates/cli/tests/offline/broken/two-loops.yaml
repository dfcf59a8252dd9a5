apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: two-loops}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: a  #! error a | only one of withItems
            template: work
            withItems: [1]
            withSequence: {count: 2}
    - name: work
      container: {image: busybox, command: [date]}
