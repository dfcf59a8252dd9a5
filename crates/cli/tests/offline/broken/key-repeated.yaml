# argo refuses this
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: key-repeated}
spec:
  entrypoint: main
  templates:
    - name: main
      container: {image: busybox, command: [date]}
      timeout: 1m
      timeout: 2m  #! warning timeout | only its last value counts
