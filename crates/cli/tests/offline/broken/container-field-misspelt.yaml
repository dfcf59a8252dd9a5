apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: container-field-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      container:
        image: busybox
        env:
          - name: A
            valueFrom:
              secretKeyRefs: {name: a, key: b}  #! error secretKeyRefs | did you mean `secretKeyRef`?
