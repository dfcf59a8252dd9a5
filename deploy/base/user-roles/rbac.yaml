apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: argosy-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [argoproj.io]
    resources:
      - workflows
      - workflowtemplates
      - clusterworkflowtemplates
      - cronworkflows
      - workfloweventbindings
      - workflowtaskresults
      - workflowtasksets
      - workflowartifactgctasks
    verbs: [get, list, watch]
---
# `edit` includes `view`, and `admin` includes `edit`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: argosy-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [argoproj.io]
    resources: [workflows, workflowtemplates, clusterworkflowtemplates, cronworkflows, workfloweventbindings]
    verbs: [create, update, patch, delete, deletecollection]
  # What workflows' pods need, since nobody can grant a right that they lack.
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [create, patch]
  - apiGroups: [argoproj.io]
    resources: [workflowtasksets/status, workflowartifactgctasks/status]
    verbs: [patch]
