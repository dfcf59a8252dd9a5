apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata: {name: cron-policy-misspelt}
spec:
  schedules: ["@daily"]
  concurrencyPolicy: forbid  #! error forbid | did you mean `Forbid`?
  workflowSpec:
    entrypoint: main
    templates: [{name: main, suspend: {}}]
