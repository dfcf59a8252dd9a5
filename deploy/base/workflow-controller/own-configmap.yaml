# The settings that Argo does not have.
apiVersion: v1
kind: ConfigMap
metadata:
  name: argosy-config
