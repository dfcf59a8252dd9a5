# Fifty short steps on a worker pool. They share a few pods.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: pooled-
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: square
            template: square
            arguments:
              parameters: [{name: number, value: "{{item}}"}]
            withSequence: {count: 50}
    - name: square
      # Or `pool: {maxReplicas: 4}`, where the client knows that field.
      metadata:
        annotations:
          argosy.io/worker-pool: "{maxReplicas: 4}"
      inputs:
        parameters: [{name: number}]
      container:
        image: busybox:1.37
        command: [sh, -c, "expr {{inputs.parameters.number}} '*' {{inputs.parameters.number}} || true"]
