apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: fails-when-reached}
spec:
  entrypoint: main
  podSpecPatch: '{"containers": ['  #! warning '{ | not a map
  volumes: [{name: data, emptyDir: {}}]
  templates:
    - name: main
      steps:
        - - {name: a, template: work, withParam: 'a,b'}  #! warning 'a,b' | not a JSON list
          - {name: b, template: work, when: '{{workflow.name}} = w'}  #! warning '{{ | invalid token
          - {name: c, template: work, when: '{{workflow.name}} == w', withParam: '[1]'}
    - name: work
      container:
        image: busybox
        volumeMounts:
          - {name: data, mountPath: /a}
          - {name: dtaa, mountPath: /b}  #! warning dtaa | did you mean `data`?
