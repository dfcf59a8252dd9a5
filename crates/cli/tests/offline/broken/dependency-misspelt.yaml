apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: dependency-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      dag:
        tasks:
          - {name: fetch, template: work}
          - name: load
            template: work
            depends: fetch && fecth.Failed  #! error fecth | did you mean `fetch`?
    - name: work
      container: {image: busybox, command: [date]}
