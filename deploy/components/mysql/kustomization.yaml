# Archives workflows, and offloads large ones, to the database `argo` of your MySQL or MariaDB server.
# It expects the Service `mysql`, and the Secret `argo-mysql-config` with `username` and `password`.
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
          mysql:
            host: mysql
            port: 3306
            database: argo
            tableName: argo_workflows
            userNameSecret: {name: argo-mysql-config, key: username}
            passwordSecret: {name: argo-mysql-config, key: password}
            options: {tls: preferred}
