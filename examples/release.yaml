# Steps from a WorkflowTemplate, a pause, a condition, and a mutex that lets one release deploy at a time.
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata:
  name: release-steps
spec:
  templates:
    - name: deploy
      inputs:
        parameters:
          - name: environment
      synchronization:
        mutexes:
          - name: "deploy-{{inputs.parameters.environment}}"
      container:
        image: busybox:1.37
        command: [echo, "deployed to {{inputs.parameters.environment}}"]
    - name: check
      script:
        image: busybox:1.37
        command: [sh]
        source: echo healthy
---
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: release-
spec:
  entrypoint: main
  templates:
    - name: main
      steps:
        - - name: staging
            templateRef: {name: release-steps, template: deploy}
            arguments:
              parameters:
                - {name: environment, value: staging}
        - - name: soak
            template: soak
        - - name: check
            templateRef: {name: release-steps, template: check}
        - - name: production
            when: "{{steps.check.outputs.result}} == healthy"
            templateRef: {name: release-steps, template: deploy}
            arguments:
              parameters:
                - {name: environment, value: production}
    - name: soak
      suspend:
        duration: 2s
