apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: boolean-for-string}
spec:
  entrypoint: main
  templates:
    - name: main
      container:
        image: busybox
        env: [{name: DEBUG, value: yes}]  #! error yes | put it in quotes
