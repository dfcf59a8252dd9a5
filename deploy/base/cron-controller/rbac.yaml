apiVersion: v1
kind: ServiceAccount
metadata:
  name: cron-controller
---
# What the controller does in the namespaces of CronWorkflows.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: argosy-cron-controller
rules:
  - apiGroups: [argoproj.io]
    resources: [cronworkflows]
    verbs: [get, list, watch, patch]
  # To own workflows with blockOwnerDeletion, where the API server enforces that.
  - apiGroups: [argoproj.io]
    resources: [cronworkflows/finalizers]
    verbs: [update]
  # `patch` is for concurrencyPolicy Replace, and `delete` for the history limits.
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [argoproj.io]
    resources: [workflowtemplates, clusterworkflowtemplates]
    verbs: [get]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: argosy-cron-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: argosy-cron-controller
subjects:
  - kind: ServiceAccount
    name: cron-controller
---
# What it does in its own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cron-controller
rules:
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch]
  # Argo's Lease, and those by which replicas share their work. Without `list`, a replica works alone.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cron-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: cron-controller
subjects:
  - kind: ServiceAccount
    name: cron-controller
