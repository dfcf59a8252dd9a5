# Archives workflows, and offloads large ones, to the database `argo` of your PostgreSQL server.
# It expects the Service `postgres`, and the Secret `argo-postgres-config` with `username` and `password`.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - patch: |
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: workflow-controller-configmap
      data:
        persistence: |
          archive: true
          nodeStatusOffLoad: true
          postgresql:
            host: postgres
            port: 5432
            database: argo
            tableName: argo_workflows
            userNameSecret: {name: argo-postgres-config, key: username}
            passwordSecret: {name: argo-postgres-config, key: password}
            ssl: true
