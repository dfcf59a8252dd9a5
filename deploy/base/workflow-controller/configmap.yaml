# Argo's settings, under Argo's keys. Argo Server reads this too, and refuses keys that it does not know.
apiVersion: v1
kind: ConfigMap
metadata:
  name: workflow-controller-configmap
