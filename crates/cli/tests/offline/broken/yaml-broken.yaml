apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: yaml-broken}
spec:
  entrypoint: main
  templates:
    - name: main
      container:
        image: busybox: latest  #! error : latest | invalid YAML
