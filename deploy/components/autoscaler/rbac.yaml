apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: workflow-controller-autoscaler
  labels:
    app.kubernetes.io/part-of: argosy
rules:
  # An overlay adds each pool's Deployment to the names.
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [workflow-controller]
    verbs: [get, patch]
  # To leave a Deployment alone that one of these scales.
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: workflow-controller-autoscaler
  labels:
    app.kubernetes.io/part-of: argosy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: workflow-controller-autoscaler}
subjects:
  - {kind: ServiceAccount, name: workflow-controller}
  # The all-in-one install's.
  - {kind: ServiceAccount, name: argosy}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: cron-controller-autoscaler
  labels:
    app.kubernetes.io/part-of: argosy
rules:
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [cron-controller]
    verbs: [get, patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: cron-controller-autoscaler
  labels:
    app.kubernetes.io/part-of: argosy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: cron-controller-autoscaler}
subjects:
  - {kind: ServiceAccount, name: cron-controller}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: gc-controller-autoscaler
  labels:
    app.kubernetes.io/part-of: argosy
rules:
  - apiGroups: [apps]
    resources: [deployments/scale]
    resourceNames: [gc-controller]
    verbs: [get, patch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: gc-controller-autoscaler
  labels:
    app.kubernetes.io/part-of: argosy
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: gc-controller-autoscaler}
subjects:
  - {kind: ServiceAccount, name: gc-controller}
