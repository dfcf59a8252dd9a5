apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: string-for-number}
spec:
  entrypoint: main
  templates:
    - name: main
      container: {image: busybox, command: [date]}
      podSpecPatch: "{}"
      tolerations: [{tolerationSeconds: "3"}]  #! error "3" | leave out the quotes
