# A daemon serves HTTP for as long as the steps after it need it.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: service-test-
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: server
            template: server
        - - name: client
            template: client
            arguments:
              parameters:
                - {name: address, value: "{{steps.server.ip}}:8080"}
    - name: server
      daemon: true
      container:
        image: busybox:1.37
        command: [sh, -c, "echo all is well > /tmp/index.html && exec httpd -f -p 8080 -h /tmp"]
        readinessProbe:
          httpGet: {port: 8080, path: /}
          periodSeconds: 1
    - name: client
      inputs:
        parameters:
          - name: address
      container:
        image: busybox:1.37
        command: [wget, -q, -O, "-", "http://{{inputs.parameters.address}}/"]
