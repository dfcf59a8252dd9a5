apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata: {name: cron-schedule-invalid}
spec:
  schedules: ["61 * * * *"]  #! error "61 | malformed
  workflowSpec:
    entrypoint: main
    templates: [{name: main, suspend: {}}]
