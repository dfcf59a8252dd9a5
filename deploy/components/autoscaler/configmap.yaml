apiVersion: v1
kind: ConfigMap
metadata:
  name: argosy-config
  labels:
    app.kubernetes.io/part-of: argosy
data:
  autoscaler: |
    enabled: true
