# A drain takes one pod of each part at a time. The pools count as one part.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: argosy-workflow-controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/part-of: argosy, app.kubernetes.io/name: workflow-controller}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: argosy-cron-controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/part-of: argosy, app.kubernetes.io/name: cron-controller}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: argosy-gc-controller
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/part-of: argosy, app.kubernetes.io/name: gc-controller}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: argosy-webhook
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/part-of: argosy, app.kubernetes.io/name: webhook}
