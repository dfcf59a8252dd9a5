apiVersion: v1
kind: ServiceAccount
metadata:
  name: argo-server
---
# The server's caches. The auth modes `server` and `sso` need more: take the role from Argo's own manifests.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: argosy-argo-server
rules:
  - apiGroups: [argoproj.io]
    resources: [workflows, workflowtemplates, clusterworkflowtemplates]
    verbs: [get, list, watch]
  # A namespace's artifact-repositories.
  - apiGroups: [""]
    resources: [configmaps]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: argosy-argo-server
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: argosy-argo-server
subjects:
  - kind: ServiceAccount
    name: argo-server
---
# The database's login.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: argo-server
rules:
  - apiGroups: [""]
    resources: [secrets]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: argo-server
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: argo-server
subjects:
  - kind: ServiceAccount
    name: argo-server
