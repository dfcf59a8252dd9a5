# The smallest workflow: one container, with one parameter.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: hello-
spec:
  entrypoint: greet
  arguments:
    parameters:
      - {name: who, value: world}
  templates:
    - name: greet
      container:
        image: busybox:1.37
        command: [echo, "hello, {{workflow.parameters.who}}"]
