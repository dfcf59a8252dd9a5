# Has the Prometheus Operator scrape every controller, and adds alert rules and a Grafana dashboard.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - alerts.yaml
  - monitor.yaml
configMapGenerator:
  - name: argosy-dashboard
    files: [argosy.json=dashboard.json]
    options:
      disableNameSuffixHash: true
      # What the sidecar of Grafana's Helm chart looks for.
      labels: {grafana_dashboard: "1"}
