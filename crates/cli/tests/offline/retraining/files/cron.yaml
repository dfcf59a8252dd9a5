apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata:
  name: churn-weekly
  namespace: ml
  labels: {team: growth}
spec:
  schedules: ["15 5 * * 1"]
  timezone: Europe/Lisbon
  concurrencyPolicy: Forbid
  workflowSpec:
    workflowTemplateRef: {name: churn}
    arguments:
      parameters:
        - {name: stage, value: production}
        - {name: min-auc, value: "0.82"}
