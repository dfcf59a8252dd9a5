apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: merged-field}
spec:
  entrypoint: main
  templates:
    - name: main
      container: &base
        image: busybox
        workinDir: /  #! error workinDir | templates[0].container.workinDir #! error workinDir | templates[1].container.workinDir
    - name: other
      container: {<<: *base, command: [date]}
