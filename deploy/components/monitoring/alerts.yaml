# `namespace` is the one that Argosy is installed in. e2e/tests/alerts.yaml tests each rule.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: argosy
  labels:
    app.kubernetes.io/part-of: argosy
spec:
  groups:
    - name: argosy
      rules:
        - alert: ArgosyMetricsAbsent
          expr: absent(up{job="argosy-metrics"} == 1)
          for: 10m
          labels: {severity: critical}
          annotations:
            summary: No controller of Argosy's can be scraped.
        - alert: ArgosyReplicaUnreachable
          expr: max by (namespace, pod) (up{job="argosy-metrics"}) == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.pod }} cannot be scraped, so its share of every count is missing."
        - alert: ArgosyWorkflowControllerDown
          expr: group by (namespace) (up{job="argosy-metrics"}) unless on (namespace) argosy_role_active{part="workflow-controller"} == 1
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No workflow-controller is active, so no workflow moves.
        - alert: ArgosyCronControllerDown
          expr: group by (namespace) (up{job="argosy-metrics"}) unless on (namespace) argosy_role_active{part="cron-controller"} == 1
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No cron-controller is active, so no schedule fires.
        - alert: ArgosyGcControllerDown
          expr: group by (namespace) (up{job="argosy-metrics"}) unless on (namespace) argosy_role_active{part="gc-controller"} == 1
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: No gc-controller is active, so nothing is archived or cleaned up.
        - alert: ArgosyConfigMapInvalid
          # The range spans the pauses of a crash loop.
          expr: max by (namespace, configmap) (last_over_time(argosy_configmap_invalid[7m])) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.configmap }} has a bad setting, and a controller that reads it will not start. Its events name the key."
        - alert: ArgosyBucketsUnserved
          expr: 64 - sum by (namespace, group) (argosy_buckets_held) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $value }} buckets of {{ $labels.group }} have no replica."
        - alert: ArgosyPoolVacant
          expr: sum by (namespace, pool) (argosy_pool_waiting_workflows) > 0
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $value }} workflows wait for the pool {{ $labels.pool }}, which has no replica."
        - alert: ArgosyWorkerPoolStuck
          expr: |
            sum by (namespace, exported_namespace, worker_pool) (argosy_worker_pool_backlog) > 0
              unless on (namespace, exported_namespace, worker_pool) argosy_worker_pool_workers{state!="starting"} > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} steps wait for {{ $labels.exported_namespace }}/{{ $labels.worker_pool }}, whose workers do not start."
        - alert: ArgosyWorkflowsStalled
          expr: sum by (namespace, reason) (argosy_stalled_workflows) > 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} workflows are stalled on {{ $labels.reason }}."
        - alert: ArgosyHandoffSlow
          expr: histogram_quantile(0.95, sum by (namespace, le) (rate(argosy_handoff_seconds_bucket[5m]))) > 5
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: One step in twenty gets its pod more than 5 seconds after the step before it has ended.
        - alert: ArgosyApiRequestsFailing
          expr: |
            sum by (namespace) (rate(argo_workflows_k8s_request_total{job="argosy-metrics", status_code=~"0|429|5.."}[5m]))
              / sum by (namespace) (rate(argo_workflows_k8s_request_total{job="argosy-metrics"}[5m])) > 0.05
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: The API server fails, throttles or does not answer {{ $value | humanizePercentage }} of requests.
        - alert: ArgosyQueueBacklog
          expr: sum by (namespace, queue_name) (argo_workflows_queue_depth_gauge{job="argosy-metrics"}) > 1000
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "{{ $value }} items wait in {{ $labels.queue_name }}."
        - alert: ArgosyInternalErrors
          expr: |
            sum by (namespace, cause) (increase(argo_workflows_error_count{
              job="argosy-metrics", cause=~"OperationPanic|LedgerRefused|CronWorkflowSubmissionError"
            }[10m])) > 0
          labels: {severity: warning}
          annotations:
            summary: A controller has had an error of the kind {{ $labels.cause }}. Its log has the details.
        - alert: ArgosyAutoscalerFailing
          expr: sum by (namespace, group, stage) (increase(argosy_autoscaler_errors_total[10m])) > 0
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The autoscaler of {{ $labels.group }} keeps failing to {{ $labels.stage }}.
        - alert: ArgosyAutoscalerAtMaximum
          expr: |
            max by (namespace, group) (argosy_autoscaler_demand)
              > max by (namespace, group) (argosy_autoscaler_replicas{stage="max"})
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The load of {{ $labels.group }} fills {{ $value }} replicas, which is more than maxReplicas.
