# Headless, since each replica counts only its own share. Its name becomes the label `job`.
apiVersion: v1
kind: Service
metadata:
  name: argosy-metrics
  labels:
    app.kubernetes.io/name: metrics
    app.kubernetes.io/part-of: argosy
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/part-of: argosy
  ports:
    # By name, which leaves out the pods that have no metrics.
    - name: metrics
      port: 9090
      targetPort: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: argosy
  labels:
    app.kubernetes.io/part-of: argosy
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: metrics
      app.kubernetes.io/part-of: argosy
  endpoints:
    - port: metrics
      scheme: https
      # Each process signs its own certificate. The component secured-metrics has one that can be verified.
      tlsConfig:
        insecureSkipVerify: true
