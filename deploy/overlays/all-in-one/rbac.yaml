# One account with the rights of all four. Its own bindings let a pod of either install finish during a move.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: argosy
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: argosy-as-workflow-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: argosy-workflow-controller}
subjects: [{kind: ServiceAccount, name: argosy}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: argosy-as-workflow-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: workflow-controller}
subjects: [{kind: ServiceAccount, name: argosy}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: argosy-as-cron-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: argosy-cron-controller}
subjects: [{kind: ServiceAccount, name: argosy}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: argosy-as-cron-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cron-controller}
subjects: [{kind: ServiceAccount, name: argosy}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: argosy-as-gc-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: argosy-gc-controller}
subjects: [{kind: ServiceAccount, name: argosy}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: argosy-as-gc-controller
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gc-controller}
subjects: [{kind: ServiceAccount, name: argosy}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: argosy-as-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: argosy-webhook}
subjects: [{kind: ServiceAccount, name: argosy}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: argosy-as-webhook
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: webhook}
subjects: [{kind: ServiceAccount, name: argosy}]
