apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: retry-policy-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      container: {image: busybox, command: [date]}
      retryStrategy: {limit: 1, retryPolicy: OnFailur}  #! error OnFailur | did you mean `OnFailure`?
