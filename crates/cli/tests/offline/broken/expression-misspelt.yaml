apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: expression-misspelt}
spec:
  entrypoint: main
  arguments: {parameters: [{name: day, value: "2026-12-31"}]}
  templates:
    - name: main
      steps:
        - - {name: first, template: show}
        - - name: second
            template: nest
            when: "{{= steps.frist.status == 'Succeeded' && len(steps.first.outputs) > 0 }}"  #! warning steps.frist | `steps.first.status`
    - name: show
      container:
        image: busybox
        args:
          - "{{=workflow.parameters.dya}}"  #! warning workflow.parameters.dya | `workflow.parameters.day`
          - "{{=worflow.parameters.day}}"  #! warning worflow | `workflow.parameters.day`
          - "{{=workflow.parameters.hour ?? '0'}} {{='m' in workflow.parameters ? workflow.parameters.m : 0}} {{=it.name}}"
    - name: nest
      resource:
        action: create
        manifest: "{apiVersion: v1, kind: Workflow, metadata: {name: a}, note: '{{=inputs.parameters.inner}}'}"
