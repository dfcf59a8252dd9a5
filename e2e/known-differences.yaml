# The differences from Argo that `cargo xtask compare` accepts. docs/compatibility.md explains the deliberate ones.
#
#   kinds:      as `compare` prints them; * stands for any text
#   workflows:  the files in which it is accepted; all of them if this is left out
#   reason:     why it is right

- kinds: [pod labels.argosy.io/* is only in Argosy, pod annotations.argosy.io/* is only in Argosy]
  reason: Pods carry their workflow's bucket, pool and attempt.

- kinds: ["pod spec.*ontainers[*].env[ARGOSY_STAMP] is only in Argosy"]
  reason: The task result copies the pod's bucket, pool and attempt.

- kinds:
    - "pod spec.*ontainers[*].env[ARGO_DEADLINE] is only in Argo"
    - "pod spec.*ontainers[*].env[ARGO_INCLUDE_SCRIPT_OUTPUT] is only in Argo"
    - "pod spec.*ontainers[*].env[ARGO_PROGRESS_*_TICK_DURATION] is only in Argo"
    - "pod spec.*ontainers[*].env[ARGO_POD_NAME] is only in Argo"
    - "pod spec.*ontainers[*].env[ARGO_POD_UID] is only in Argo"
    - "pod spec.*ontainers[*].env[ARGO_ARTIFACT_PLUGIN_NAMES] is only in Argo"
    - "pod spec.initContainers[init].env[ARGO_WORKFLOW_UID] is only in Argo"
    - "pod spec.initContainers[init].env[ARGO_PROGRESS_FILE] is only in Argo"
    - "pod spec.containers[wait].env[ARGO_PROGRESS_FILE] is only in Argo"
    - "pod spec.containers[supervisor].env[ARGO_PROGRESS_FILE] is only in Argo"
  reason: Pods leave out the variables that nothing reads, or that hold the default (docs/pods.md).

- kinds:
    - "pod annotations.workflows.argoproj.io/trace-id is only in Argo"
    - "pod annotations.workflows.argoproj.io/span-id is only in Argo"
    - "pod spec.*ontainers[*].env[TRACEPARENT] is only in Argo"
  reason: Argosy does not emit traces.
