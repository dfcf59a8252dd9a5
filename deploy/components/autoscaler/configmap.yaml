apiVersion: v1
kind: ConfigMap
metadata:
  name: argosy-config
data:
  autoscaler: |
    enabled: true
