apiVersion: apps/v1
kind: Deployment
metadata:
  name: workflow-controller
spec:
  # The default pool's Deployment must not select these pods.
  selector:
    matchLabels:
      app: workflow-controller-pool
  template:
    metadata:
      labels:
        app: workflow-controller-pool
    spec:
      containers:
        - name: workflow-controller
          env:
            - name: ARGOSY_POOL
              valueFrom:
                fieldRef:
                  fieldPath: metadata.labels['argosy.io/pool']
