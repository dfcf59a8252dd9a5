# argo refuses this
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata: {name: field-removed}
spec:
  entrypoint: main
  podPriority: 0  #! warning podPriority | `podPriorityClassName`
  synchronization:
    mutex: {name: whole}  #! warning mutex | `mutexes`
  templateDefaults:
    priority: 0  #! warning priority | `priorityClassName`
  templates:
    - name: main
      memoize: {key: a, maxAge: 1h, cache: {configMap: {name: cache, key: unread}}}
      container: {image: busybox, command: [date]}
      synchronization:
        semaphore: {database: {key: seats}}  #! warning semaphore | `semaphores`
