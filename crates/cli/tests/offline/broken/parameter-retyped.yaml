apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: parameter-retyped}
spec:
  entrypoint: main
  arguments:
    parameters:
      - {name: version, value: 1.10}  #! warning 1.10 | reads 1.10 as 1.1
      - {name: country, value: no}  #! warning no} | reads no as false
      - {name: mode, value: 0644}  #! warning 0644 | reads 0644 as 420
      - {name: count, value: 3}
      - {name: given-at-submission}
  templates: [{name: main, suspend: {}}]
