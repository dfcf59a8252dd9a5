apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: retry-without-end}
spec:
  entrypoint: main
  templates:
    - name: main
      container: {image: busybox, command: [date]}
      retryStrategy:  #! warning retryStrategy | for ever
        backoff: {duration: 1d}  #! warning 1d | not a duration
