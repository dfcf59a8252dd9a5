apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: field-removed}
spec:
  entrypoint: main
  templates:
    - name: main
      container: {image: busybox, command: [date]}
      synchronization:
        mutex: {name: m}  #! error mutex | `mutexes`
