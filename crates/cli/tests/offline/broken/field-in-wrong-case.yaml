apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: field-in-wrong-case}
spec:
  entrypoint: main
  templates:
    - name: main
      container: {image: busybox, command: [date]}
      nodeselector: {a: b}  #! error nodeselector | did you mean `nodeSelector`?
