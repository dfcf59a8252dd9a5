# argo refuses this
apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata: {name: cron-one-schedule}
spec:
  schedule: "@daily"  #! warning schedule | `schedules`
  workflowSpec:
    entrypoint: main
    templates: [{name: main, suspend: {}}]
