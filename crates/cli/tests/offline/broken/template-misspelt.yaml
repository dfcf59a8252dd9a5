apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: template-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: a
            template: wrok  #! error wrok | did you mean `work`?
    - name: work
      container: {image: busybox, command: [date]}
