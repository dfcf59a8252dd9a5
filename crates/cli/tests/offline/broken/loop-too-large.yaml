apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: loop-too-large}
spec:
  entrypoint: main
  arguments:
    parameters: [{name: shards, value: "200"}]
  templates:
    - name: main
      steps:
        - - name: each
            template: shard
            withSequence: {count: "{{workflow.parameters.shards}}"}  #! warning withSequence | up to 20400 nodes
    - name: shard
      steps:
        - - {name: each, template: work, withSequence: {start: 1, end: 100}}
    - name: work
      container: {image: busybox, command: [date]}
