apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: artifact-field-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      container: {image: busybox, command: [date]}
      outputs:
        artifacts:
          - {name: a, path: /a, s3: {key: a, buckte: b}}  #! error buckte | did you mean `bucket`?
