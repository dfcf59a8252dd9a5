# argo accepts this
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: depends-unparsed}
spec:
  entrypoint: main
  templates:
    - name: main
      dag:
        tasks:
          - {name: a, template: work}
          - {name: b, template: work, depends: "a &&"}  #! error b, | depends
    - name: work
      container: {image: busybox, command: [date]}
