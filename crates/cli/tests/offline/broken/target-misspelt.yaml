apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: target-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      dag:
        target: fecth  #! error fecth | did you mean `fetch`?
        tasks: [{name: fetch, template: work}]
    - name: work
      container: {image: busybox, command: [date]}
