apiVersion: v1
kind: ConfigMap
metadata: {name: ml-limits, namespace: ml}
data: {gpus: "2", warehouse-url: "https://warehouse.example.com"}
---
apiVersion: v1
kind: Secret
metadata: {name: warehouse-login, namespace: ml}
stringData: {user: reader, password: example}
