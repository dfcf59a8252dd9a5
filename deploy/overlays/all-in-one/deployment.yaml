apiVersion: apps/v1
kind: Deployment
metadata:
  name: workflow-controller
spec:
  template:
    metadata:
      labels:
        argosy.io/serves-webhook: "true"
    spec:
      serviceAccountName: argosy
      containers:
        - name: workflow-controller
          image: localhost/argosy/argosy:dev
          command: [argosy, controllers]
          readinessProbe:
            httpGet: {port: 9443, path: /readyz, scheme: HTTPS}
