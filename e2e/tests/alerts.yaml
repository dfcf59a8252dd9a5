# promtool's tests of the rules in deploy/components/monitoring/alerts.yaml. test_monitoring.py runs them.
rule_files: [rules.yaml]
tests:
  - name: a healthy install, with a restart and a short burst of everything, is quiet
    interval: 1m
    input_series:
      - {series: 'up{job="argosy-metrics", namespace="argo", pod="a"}', values: 1x10 0 0 1x40}
      - {series: 'argosy_role_active{namespace="argo", part="workflow-controller"}', values: 1x10 stale 0 1x40}
      - {series: 'argosy_role_active{namespace="argo", part="cron-controller"}', values: 1x10 stale 0 1x40}
      - {series: 'argosy_role_active{namespace="argo", part="gc-controller"}', values: 1x10 stale 0 1x40}
      - {series: 'argosy_buckets_held{namespace="argo", group="g", pod="a"}', values: 32x10 0 0 32x40}
      - {series: 'argosy_buckets_held{namespace="argo", group="g", pod="b"}', values: 32x53}
      - {series: 'argosy_configmap_invalid{namespace="argo", configmap="c"}', values: 0x10 1 1 0x40}
      - {series: 'argosy_pool_waiting_workflows{namespace="argo", pool="p"}', values: 0x10 3 3 0x40}
      - {series: 'argosy_worker_pool_backlog{namespace="argo", exported_namespace="n", worker_pool="w"}', values: 9x53}
      - {series: 'argosy_worker_pool_workers{namespace="argo", exported_namespace="n", worker_pool="w", state="busy"}', values: 0 0 2x51}
      - {series: 'argosy_stalled_workflows{namespace="argo", reason="status"}', values: 0x10 3 3 0x40}
      - {series: 'argosy_handoff_seconds_bucket{namespace="argo", le="5"}', values: 0+99x53}
      - {series: 'argosy_handoff_seconds_bucket{namespace="argo", le="10"}', values: 0+100x53}
      - {series: 'argosy_handoff_seconds_bucket{namespace="argo", le="+Inf"}', values: 0+100x53}
      - {series: 'argo_workflows_k8s_request_total{job="argosy-metrics", namespace="argo", status_code="409"}', values: 0+99x53}
      - {series: 'argo_workflows_k8s_request_total{job="argosy-metrics", namespace="argo", status_code="500"}', values: 0+1x53}
      - {series: 'argo_workflows_queue_depth_gauge{job="argosy-metrics", namespace="argo", queue_name="q"}', values: 5000x20 0x32}
      - {series: 'argo_workflows_error_count{job="argosy-metrics", namespace="argo", cause="EventDropped"}', values: 0+9x53}
      - {series: 'argosy_autoscaler_errors_total{namespace="argo", group="g", stage="poll"}', values: 0x5 1x47}
      - {series: 'argosy_autoscaler_demand{namespace="argo", group="g", metric="m"}', values: 4x53}
      - {series: 'argosy_autoscaler_replicas{namespace="argo", group="g", stage="max"}', values: 4x53}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[1h])
        eval_time: 50m
        exp_samples: []

  - name: nothing is scraped
    alert_rule_test:
      - alertname: ArgosyMetricsAbsent
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No controller of Argosy's can be scraped.}

  - name: everything is wrong in one install, and another's health does not hide it
    interval: 1m
    input_series:
      - {series: 'up{job="argosy-metrics", namespace="other", pod="a"}', values: 1x40}
      - {series: 'argosy_role_active{namespace="other", part="workflow-controller"}', values: 1x40}
      - {series: 'argosy_role_active{namespace="other", part="cron-controller"}', values: 1x40}
      - {series: 'argosy_role_active{namespace="other", part="gc-controller"}', values: 1x40}
      - {series: 'argosy_buckets_held{namespace="other", group="g"}', values: 64x40}
      - {series: 'up{job="argosy-metrics", namespace="argo", pod="a"}', values: 0x40}
      - {series: 'argosy_role_active{namespace="argo", part="workflow-controller"}', values: 0x40}
      - {series: 'argosy_buckets_held{namespace="argo", group="g"}', values: 32x40}
      - {series: 'argosy_configmap_invalid{namespace="argo", configmap="c", pod="a"}', values: 0x26 1 stale _x4 1 stale}
      - {series: 'argosy_configmap_invalid{namespace="argo", configmap="d", pod="a"}', values: 0x40}
      - {series: 'argosy_pool_waiting_workflows{namespace="argo", pool="p"}', values: 3x40}
      - {series: 'argosy_worker_pool_backlog{namespace="argo", exported_namespace="n", worker_pool="w"}', values: 9x40}
      - {series: 'argosy_worker_pool_workers{namespace="argo", exported_namespace="n", worker_pool="w", state="starting"}', values: 2x40}
      - {series: 'argosy_stalled_workflows{namespace="argo", reason="pod_pending", pod="a"}', values: 1x40}
      - {series: 'argosy_stalled_workflows{namespace="argo", reason="pod_pending", pod="b"}', values: 1x40}
      - {series: 'argosy_handoff_seconds_bucket{namespace="argo", le="5"}', values: 0+90x40}
      - {series: 'argosy_handoff_seconds_bucket{namespace="argo", le="10"}', values: 0+100x40}
      - {series: 'argosy_handoff_seconds_bucket{namespace="argo", le="+Inf"}', values: 0+100x40}
      - {series: 'argo_workflows_k8s_request_total{job="argosy-metrics", namespace="argo", status_code="200"}', values: 0+90x40}
      - {series: 'argo_workflows_k8s_request_total{job="argosy-metrics", namespace="argo", status_code="429"}', values: 0+10x40}
      - {series: 'argo_workflows_queue_depth_gauge{job="argosy-metrics", namespace="argo", queue_name="q"}', values: 1500x40}
      - {series: 'argo_workflows_error_count{job="argosy-metrics", namespace="argo", cause="OperationPanic"}', values: 0x30 1x9}
      - {series: 'argosy_autoscaler_errors_total{namespace="argo", group="g", stage="poll"}', values: 0+1x40}
      - {series: 'argosy_autoscaler_demand{namespace="argo", group="g", metric="m"}', values: 6x40}
      - {series: 'argosy_autoscaler_replicas{namespace="argo", group="g", stage="max"}', values: 4x40}
    alert_rule_test:
      - alertname: ArgosyReplicaUnreachable
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argo, pod: a}
            exp_annotations: {summary: "a cannot be scraped, so its share of every count is missing."}
      - alertname: ArgosyWorkflowControllerDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: argo}
            exp_annotations: {summary: "No workflow-controller is active, so no workflow moves."}
      - alertname: ArgosyCronControllerDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: argo}
            exp_annotations: {summary: "No cron-controller is active, so no schedule fires."}
      - alertname: ArgosyGcControllerDown
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argo}
            exp_annotations: {summary: "No gc-controller is active, so nothing is archived or cleaned up."}
      - alertname: ArgosyConfigMapInvalid
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: argo, configmap: c}
            exp_annotations: {summary: "c has a bad setting, and a controller that reads it will not start. Its events name the key."}
      - alertname: ArgosyBucketsUnserved
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: argo, group: g}
            exp_annotations: {summary: "32 buckets of g have no replica."}
      - alertname: ArgosyWorkerPoolStuck
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argo, exported_namespace: "n", worker_pool: w}
            exp_annotations: {summary: "9 steps wait for n/w, whose workers do not start."}
      - alertname: ArgosyPoolVacant
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: argo, pool: p}
            exp_annotations: {summary: "3 workflows wait for the pool p, which has no replica."}
      - alertname: ArgosyWorkflowsStalled
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argo, reason: pod_pending}
            exp_annotations: {summary: "2 workflows are stalled on pod_pending."}
      - alertname: ArgosyHandoffSlow
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argo}
            exp_annotations: {summary: "One step in twenty gets its pod more than 5 seconds after the step before it has ended."}
      - alertname: ArgosyApiRequestsFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argo}
            exp_annotations: {summary: "The API server fails, throttles or does not answer 10% of requests."}
      - alertname: ArgosyQueueBacklog
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argo, queue_name: q}
            exp_annotations: {summary: "1500 items wait in q."}
      - alertname: ArgosyInternalErrors
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argo, cause: OperationPanic}
            exp_annotations: {summary: "A controller has had an error of the kind OperationPanic. Its log has the details."}
      - alertname: ArgosyAutoscalerFailing
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argo, group: g, stage: poll}
            exp_annotations: {summary: "The autoscaler of g keeps failing to poll."}
      - alertname: ArgosyAutoscalerAtMaximum
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: argo, group: g}
            exp_annotations: {summary: "The load of g fills 6 replicas, which is more than maxReplicas."}
