# The component monitoring, with a certificate that Prometheus verifies, a token that the controllers check, and a
# NetworkPolicy. List it in place of monitoring. It needs the Secret argosy-metrics: see docs/monitoring.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - ../monitoring
resources:
  - network-policy.yaml
  - rbac.yaml
patches:
  - target: {kind: Deployment, labelSelector: "app.kubernetes.io/name in (workflow-controller, cron-controller, gc-controller, webhook)"}
    patch: |
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: ARGOSY_METRICS_SECRET, value: argosy-metrics}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: ARGOSY_METRICS_AUTH, value: "true"}
  # A binding cannot name an account that only some installs have. The all-in-one account has the webhook's roles too.
  - target: {kind: ClusterRole, name: argosy-webhook}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
      - op: add
        path: /rules/-
        value: {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - target: {kind: Role, name: webhook}
    patch: |
      - op: add
        path: /rules/-
        value: {apiGroups: [""], resources: [secrets], resourceNames: [argosy-metrics], verbs: [list, watch]}
  - target: {kind: ServiceMonitor, name: argosy}
    patch: |
      - op: replace
        path: /spec/endpoints/0/tlsConfig
        value:
          serverName: argosy-metrics
          ca:
            secret: {name: argosy-metrics, key: ca.crt}
      - op: add
        path: /spec/endpoints/0/authorization
        value:
          credentials: {name: argosy-metrics-reader, key: token}
