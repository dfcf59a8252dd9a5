apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: field-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      container: {image: busybox, command: [date]}
      retryStratgy: {limit: 1}  #! error retryStratgy | did you mean `retryStrategy`?
