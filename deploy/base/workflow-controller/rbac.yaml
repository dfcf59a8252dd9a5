apiVersion: v1
kind: ServiceAccount
metadata:
  name: workflow-controller
---
# What the controller does in the namespaces of workflows.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: argosy-workflow-controller
rules:
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [get, list, watch, patch]
  # To own pods and claims with blockOwnerDeletion, where the API server enforces that.
  - apiGroups: [argoproj.io]
    resources: [workflows/finalizers]
    verbs: [update]
  - apiGroups: [argoproj.io]
    resources: [workflowtemplates, clusterworkflowtemplates]
    verbs: [get]
  # A patch gives a result of Argo's executor its bucket.
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [list, watch, patch, deletecollection]
  - apiGroups: [argoproj.io]
    resources: [workflowtasksets]
    verbs: [get, list, watch, create, patch, delete]
  - apiGroups: [argoproj.io]
    resources: [workflowtasksets/status]
    verbs: [patch]
  # To know in which namespaces a standing agent is alive.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [argosy-standing-agent]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch, create, patch, delete]
  # To signal containers, and to talk to workers. A WebSocket connection needs `get`, and from 1.35 both.
  - apiGroups: [""]
    resources: [pods/exec]
    verbs: [get, create]
  # Parameters, semaphores and plugins are read. A template too large for its pod's environment is written, and
  # written again if it has changed at an `argo retry`.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get, create, update, delete]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, create, delete]
  - apiGroups: [""]
    resources: [serviceaccounts]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: argosy-workflow-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: argosy-workflow-controller
subjects:
  - kind: ServiceAccount
    name: workflow-controller
---
# What the controller does in its own namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: workflow-controller
rules:
  # Argo's Lease, and those by which replicas share their work. Without `list`, a replica works alone.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch, create, update, patch, delete]
  # The settings are read, and memoization caches written.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get, list, watch, create, update]
  # The databases' credentials.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: workflow-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: workflow-controller
subjects:
  - kind: ServiceAccount
    name: workflow-controller
