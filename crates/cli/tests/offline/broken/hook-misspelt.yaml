apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: hook-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: a
            template: work
            hooks:
              exit: {template: wokr}  #! warning wokr | did you mean `work`?
    - name: work
      container: {image: busybox, command: [date]}
