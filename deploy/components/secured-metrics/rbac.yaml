# Who Prometheus scrapes as. The token can do nothing but read metrics.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: argosy-metrics-reader
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
metadata:
  name: argosy-metrics-reader
  annotations:
    kubernetes.io/service-account.name: argosy-metrics-reader
type: kubernetes.io/service-account-token
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: argosy-metrics-reader
rules:
  - nonResourceURLs: [/metrics]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: argosy-metrics-reader
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: argosy-metrics-reader}
subjects:
  - {kind: ServiceAccount, name: argosy-metrics-reader}
---
# Lets the controllers ask whose a token is, and what it may do.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: argosy-metrics-reviews
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:auth-delegator"}
subjects:
  - {kind: ServiceAccount, name: workflow-controller}
  - {kind: ServiceAccount, name: cron-controller}
  - {kind: ServiceAccount, name: gc-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: argosy-metrics-certificate
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [argosy-metrics]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: argosy-metrics-certificate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: argosy-metrics-certificate}
subjects:
  - {kind: ServiceAccount, name: workflow-controller}
  - {kind: ServiceAccount, name: cron-controller}
  - {kind: ServiceAccount, name: gc-controller}
