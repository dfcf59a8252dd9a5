apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: script-field-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      script:
        image: busybox
        soruce: date  #! error soruce | did you mean `source`?
