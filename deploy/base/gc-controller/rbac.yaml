apiVersion: v1
kind: ServiceAccount
metadata:
  name: gc-controller
---
# What the controller does in the namespaces of workflows.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: argosy-gc-controller
rules:
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [list, deletecollection]
  # A workflow is kept until its CronWorkflow has recorded its tick.
  - apiGroups: [argoproj.io]
    resources: [cronworkflows]
    verbs: [get]
  # A patch gives a pod its bucket, or takes the mark off one that its workflow's selector spares.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, patch, delete]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, update, delete]
  # Artifacts are deleted by a pod, or by a standing worker where one is alive.
  - apiGroups: [argoproj.io]
    resources: [workflowartifactgctasks]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [argoproj.io]
    resources: [workflows/finalizers]
    verbs: [update]
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [create]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [argosy-standing-artifact-gc]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: argosy-gc-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: argosy-gc-controller
subjects:
  - kind: ServiceAccount
    name: gc-controller
---
# What the controller does in its own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gc-controller
rules:
  # Argo's Lease, and those by which replicas share their work. Without `list`, a replica works alone.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
  # The settings are read, and memoization caches swept.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, update, delete]
  # The database's login.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gc-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: gc-controller
subjects:
  - kind: ServiceAccount
    name: gc-controller
