apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: input-misspelt}
spec:
  entrypoint: main
  templates:
    - name: main
      inputs:
        parameters: [{name: person, value: x}]
      script:
        image: busybox
        command: [sh]
        source: |
          date
          echo {{inputs.parameters.persn}}  #! error inputs.parameters | `inputs.parameters.person`
