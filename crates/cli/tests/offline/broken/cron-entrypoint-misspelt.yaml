apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata: {name: cron-entrypoint-misspelt}
spec:
  schedules: ["@daily"]
  workflowSpec:
    entrypoint: mani  #! error mani | did you mean `main`?
    templates: [{name: main, suspend: {}}]
