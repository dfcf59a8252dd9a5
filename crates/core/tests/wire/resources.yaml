# One of each resource. Every part of their types occurs somewhere, valid or not.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  name: harvest
  generateName: harvest-
  namespace: farm
  uid: 5f1c
  resourceVersion: "41"
  generation: 3
  creationTimestamp: "2026-03-01T08:00:00Z"
  deletionTimestamp: "2026-03-01T09:00:00Z"
  labels: {crop: rye}
  annotations: {note: ""}
  finalizers: [farm.example/keep]
  ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: plan, uid: 77aa, controller: false, blockOwnerDeletion: true}]
spec:
  entrypoint: main
  onExit: tidy
  suspend: false
  shutdown: Stop
  activeDeadlineSeconds: 600
  parallelism: 4
  priority: -1
  workflowTemplateRef: {name: base, clusterScope: true}
  workflowMetadata: {labels: {a: b}, annotations: {c: d}, labelsFrom: {e: {expression: workflow.name}}}
  podMetadata: {labels: {a: b}, annotations: {c: d}}
  executor: {serviceAccountName: runner}
  nodeSelector: {disk: ssd}
  volumes: [{name: work, emptyDir: {}}]
  podGC: {strategy: OnPodSuccess}
  volumeClaimGC: {strategy: OnWorkflowCompletion}
  artifactGC: {strategy: Never}
  ttlStrategy: {secondsAfterSuccess: 0}
  arguments: &arguments
    parameters:
      - {name: rows, value: 12, default: 1.5, enum: [12, "13", true], description: How many, globalName: rows}
      - name: field
        valueFrom: {configMapKeyRef: {name: plan, key: field, optional: true}, default: north, supplied: {}, path: /f}
    artifacts:
      - {name: map, path: /map, mode: 420, optional: true, archive: {none: {}}, s3: {key: map.tgz}, artifactGC: {strategy: Never}}
  hooks: &hooks
    running: {expression: "true", templateRef: {name: base, template: notify, clusterScope: false}, arguments: *arguments}
  retryStrategy:
    limit: "3"
    retryPolicy: Always
    backoff: {duration: 5s, factor: 2, maxDuration: 1h, cap: 1m}
    affinity: {nodeAntiAffinity: {}}
  synchronization:
    semaphores: [{configMapKeyRef: {name: limits, key: barn}, namespace: farm}, {database: {key: silo}}]
    mutexes: [{name: tractor, database: false}]
  metrics:
    prometheus:
      - {name: took, help: Time, labels: [{key: a, value: b}], gauge: {value: "{{duration}}", realtime: true, operation: Set}}
      - {name: sizes, histogram: {value: "1", buckets: [0.1, 2, 1.0e+30]}, counter: {value: "1"}}
  templateDefaults: {timeout: 30s}
  templates:
    - name: main
      inputs: *arguments
      steps:
        - - {name: a, template: work, when: "true", withItems: [1, two, {three: 3}, [4]], hooks: *hooks}
          - {name: b, inline: {suspend: {duration: "5"}}, withSequence: {count: 3, start: "1", format: "%02d"}}
        - []
    - name: graph
      dag:
        target: b
        failFast: false
        tasks:
          - {name: a, template: work, continueOn: {failed: true, error: false}, withParam: "[]", onExit: tidy}
          - {name: b, template: work, dependencies: [a], depends: a.Failed, arguments: *arguments}
    - &work
      name: work
      metadata: {labels: {a: b}}
      activeDeadlineSeconds: "{{inputs.parameters.limit}}"
      container: {image: alpine, command: [sh], resources: {limits: {cpu: 0.5, memory: 1Gi}}}
      sidecars: [{name: db, image: redis, mirrorVolumeMounts: true}]
      memoize: {key: k, maxAge: 1h, cache: {configMap: {name: cache}}}
      outputs: &outputs
        result: ""
        exitCode: "0"
        parameters: [{name: out, value: ""}]
        artifacts: [{name: log, deleted: true, s3: {key: main.log}}]
    - name: others
      containerSet: {containers: [{name: main, dependencies: [x]}], retryStrategy: {retries: 2, duration: 1s}}
      resource: {action: get, flags: [pods], setOwnerReference: true, manifestFrom: {artifact: {name: map}}}
      http:
        url: https://farm.example
        timeoutSeconds: 5
        headers: [{name: a, valueFrom: {secretKeyRef: {name: s, key: k}}}]
        bodyFrom: {bytes: aGk=}
      plugin: {weather: {days: 2}}
status:
  phase: Running
  startedAt: "2026-03-01T08:00:01Z"
  finishedAt: null
  estimatedDuration: 40
  progress: 1/2
  conditions: [{type: PodRunning, status: "False", message: none}]
  resourcesDuration: {cpu: 3}
  storedTemplates: {namespaced/base/work: *work}
  storedWorkflowTemplateSpec: {entrypoint: main}
  outputs: *outputs
  artifactGCStatus: {notSpecified: true}
  taskResultsCompletionStatus: {harvest-1: false}
  synchronization:
    semaphore: {holding: [{semaphore: farm/ConfigMap/limits/barn, holders: [harvest]}], waiting: [{semaphore: s}]}
    mutex: {holding: [{mutex: farm/Mutex/tractor, holder: harvest}], waiting: [{mutex: m}]}
  nodes:
    harvest-1:
      id: harvest-1
      name: harvest[0].a
      displayName: a
      type: DAG
      phase: Omitted
      boundaryID: harvest
      podIP: 10.0.0.4
      restartingPodUID: 90ab
      startedAt: "2026-03-01T08:00:02Z"
      finishedAt: "2026-03-01T08:00:03Z"
      templateRef: {name: base, template: work}
      nodeFlag: {hooked: true, retried: false}
      inputs: *arguments
      outputs: *outputs
      children: [harvest-2]
      memoizationStatus: {hit: false, key: k, cacheName: cache}
      synchronizationStatus: {waiting: farm/Mutex/tractor}
---
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata: {name: base}
spec: {templates: [{name: work, script: {image: python, source: print(1)}}]}
---
apiVersion: argoproj.io/v1alpha1
kind: ClusterWorkflowTemplate
metadata: {name: base}
spec: {templates: [{name: list, data: {source: {artifactPaths: {name: all}}, transformation: []}}]}
---
apiVersion: argoproj.io/v1alpha1
kind: CronWorkflow
metadata: {name: nightly}
spec:
  schedules: ["0 3 * * *"]
  schedule: "0 4 * * *"
  timezone: Europe/Oslo
  concurrencyPolicy: Forbid
  successfulJobsHistoryLimit: 0
  stopStrategy: {expression: cronworkflow.failed > 2}
  workflowMetadata: {labels: {a: b}}
  workflowSpec: {entrypoint: main}
status:
  active: [{name: nightly-1}]
  lastScheduledTime: "2026-03-01T03:00:00Z"
  conditions: [{type: SubmissionError, status: "True"}]
  succeeded: 0
  phase: Active
---
apiVersion: argoproj.io/v1alpha1
kind: WorkflowEventBinding
metadata: {name: on-rain}
spec:
  event: {selector: payload.rain}
  submit:
    workflowTemplateRef: {name: base}
    metadata: {generateName: rain-}
    arguments: {parameters: [{name: mm, valueFrom: {event: payload.mm}}]}
---
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTaskResult
metadata: {name: harvest-1}
phase: Succeeded
message: done
progress: 1/1
outputs: {result: "7"}
---
apiVersion: argoproj.io/v1alpha1
kind: WorkflowTaskSet
metadata: {name: harvest}
spec: {tasks: {harvest-3: {name: ask, http: {url: "https://farm.example"}}}}
status: {nodes: {harvest-3: {phase: Failed, message: refused, outputs: {result: "no"}}}}
---
apiVersion: argoproj.io/v1alpha1
kind: WorkflowArtifactGCTask
metadata: {name: harvest-artgc}
spec: {artifactsByNode: {harvest-1: {archiveLocation: {s3: {bucket: b}}, artifacts: {log: {name: log, s3: {key: k}}}}}}
status: {artifactResultsByNode: {harvest-1: {artifactResults: {log: {name: log, success: false, error: denied}}}}}
