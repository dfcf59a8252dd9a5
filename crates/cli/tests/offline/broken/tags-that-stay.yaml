apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: tags-that-stay}
spec:
  entrypoint: main
  templates:
    - name: main
      container:
        image: busybox
        args:
          - "{{input.parameters.a}}"  #! warning input.parameters | `inputs.parameters.a`
          - "{{= 1 + }}"  #! warning 1 + | does not parse
          - "{{ .Values.name }} {{ user.name }}"
