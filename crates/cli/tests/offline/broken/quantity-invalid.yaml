apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: quantity-invalid}
spec:
  entrypoint: main
  templates:
    - name: main
      container:
        image: busybox
        resources: {limits: {cpu: 1, memory: 2GB}}  #! error 2GB | a quantity
