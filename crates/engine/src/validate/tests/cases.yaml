# Each case is a `spec`, with `main` as its entrypoint, and how each of its `problems` and `unsupported` fields starts.
# The templates `work` (output `out`) and `take` (input `in`) are added, and the WorkflowTemplate `tools` is at hand.

an entrypoint is required:
  problems: [spec.entrypoint is required]

the entrypoint and exit handler exist and get their inputs:
  spec: {entrypoint: take, onExit: tidy}
  problems:
    - templates.take inputs.parameters.in was not supplied
    - spec.onExit template name 'tidy' undefined

template names are valid and unique:
  spec: {entrypoint: work, templates: [{name: a_b, suspend: {}}, {suspend: {}}, {name: work, suspend: {}}]}
  problems:
    - spec.templates[0].name 'a_b' is invalid
    - spec.templates[1].name is required
    - spec.templates[3].name 'work' is not unique

arguments have values:
  spec:
    entrypoint: work
    arguments:
      parameters:
        - {name: a}
        - {name: b, value: 3, enum: [1, 2]}
        - {name: c, valueFrom: {path: /c}}
        - {name: d e, value: 1, enum: ["1"]}
        - {name: f, value: 1, enum: []}
      artifacts: [{name: g, s3: {bucket: b}}, {name: h, raw: {}}]
  problems:
    - spec.arguments.parameters[3].name 'd e' is invalid
    - spec.arguments.a.value or spec.arguments.a.valueFrom is required
    - spec.arguments.b.value should be present in spec.arguments.b.enum list
    - spec.arguments.c.valueFrom only allows
    - spec.arguments.f.enum should contain at least one value
    - spec.arguments.g.from, artifact location, or key is required

the spec's policies are well formed:
  spec:
    entrypoint: work
    hooks: {exit: {template: work}, late: {template: work}}
    podGC: {strategy: Soon, labelSelector: {matchExpressions: [{key: a, operator: In}]}}
    podResources: {limits: {cpu: 1, example.com/gpu: 1}}
    executorPlugins: [{spec: {sidecar: {container: {ports: [{}], resources: {requests: {}, limits: {}}}}}}]
  problems:
    - spec.hooks.late Expression required
    - spec.podGC.strategy unknown strategy 'Soon'
    - spec.podGC.labelSelector.matchExpressions[0] invalid
    - spec.podResources.limits "example.com/gpu" is not a valid pod-level resource
    - spec.executorPlugins[0].metadata.name is mandatory
    - spec.executorPlugins[0].spec.sidecar.container.securityContext is mandatory

a template has one type:
  main: {container: {image: a}, suspend: {}}
  spec: {templates: [{name: empty}]}
  problems:
    - templates.empty template type unspecified
    - templates.main multiple template types specified

a container's fields fit together:
  main:
    container: {volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /a}]}
    timeout: "30"
    parallelism: 2
    activeDeadlineSeconds: soon
    retryStrategy: {retryPolicy: Sometimes}
    initContainers: [{image: a}]
    sidecars: [{name: wait}]
  problems:
    - templates.main.timeout has invalid duration format
    - templates.main.retryStrategy.retryPolicy Sometimes is not a valid RetryPolicy
    - templates.main.initContainers[0].name is required
    - templates.main.parallelism is only valid for steps and dag templates
    - templates.main.container.image may not be empty
    - templates.main.container.volumeMounts[1].mountPath '/a' already mounted in volumeMounts.a
    - templates.main.sidecars "wait" is a reserved Argo container name
    - templates.main.activeDeadlineSeconds must be a positive integer

the defaults may give the image:
  main: {container: {}}
  spec: {templateDefaults: {container: {image: a}}, templates: [{name: other, script: {source: a}}]}
  problems: [templates.other.script.image may not be empty]

a pod's settings do not fit steps:
  main: {steps: [], timeout: 1s, activeDeadlineSeconds: 1, resourceClaims: [{name: a}]}
  problems:
    - templates.main.resourceClaims is not supported for Steps templates
    - templates.main.timeout is not supported for Steps templates
    - templates.main.activeDeadlineSeconds is only valid for leaf templates

a container set is a graph:
  main:
    containerSet: {containers: [{name: a, dependencies: [b, c]}, {name: b, dependencies: [a]}]}
    outputs: {parameters: [{name: out, valueFrom: {path: /out}}]}
  problems:
    - templates.main.containerSet.containers.a dependency 'c' not defined
    - "templates.main.containerSet.containers dependency cycle detected: a->b->a"
    - templates.main.containerSet.containers must have a container named "main"

a resource has an action and a manifest:
  main: {resource: {action: make, manifest: "a: b: c"}}
  spec: {templates: [{name: bare, resource: {action: create}}, {name: get, resource: {action: get}}]}
  problems:
    - templates.bare.resource either manifest or manifestFrom must be specified
    - templates.main.resource.action must be one of
    - templates.main.resource.manifest must be a valid yaml

metrics have names, help and values:
  main: {suspend: {}, metrics: {prometheus: [{name: a-b, labels: [{key: 1a}], counter: {}}]}}
  problems:
    - templates.main.metrics.prometheus[0] metric name 'a-b' is invalid
    - templates.main.metrics.prometheus[0] metric label '1a' is invalid
    - templates.main.metrics.prometheus[0].help is required
    - templates.main.metrics.prometheus[0] missing counter.value

an output has one source that suits its template:
  main:
    container: {image: a}
    outputs:
      parameters:
        - {name: a}
        - {name: b, value: b, valueFrom: {path: /b}}
        - {name: c, valueFrom: {jsonPath: c}}
        - {name: d, valueFrom: {path: /d, expression: d}}
        - {name: e, value: e, globalName: e.f}
  problems:
    - templates.main.outputs.parameters.a does not have valueFrom or value specified
    - templates.main.outputs.parameters.b has both valueFrom and value specified
    - templates.main.outputs.parameters.c.valueFrom path must be specified for Container templates
    - templates.main.outputs.parameters.d multiple valueFrom types specified
    - templates.main.outputs.parameters.e.globalName 'e.f' is invalid

artifacts have paths and places:
  main:
    container: {image: a}
    inputs:
      artifacts:
        - {name: a, optional: true}
        - {name: b, path: /b/../etc, optional: true, git: {}}
        - {name: c, path: /c/../c/file}
  problems:
    - templates.main inputs.artifacts.c was not supplied
    - templates.main.inputs.artifacts.a.path is required
    - templates.main.inputs.artifacts.b.path leaves its directory
    - templates.main.inputs.artifacts.b.git.repo is required

a leaf uses only variables that it has:
  main:
    container:
      image: "{{workflow.parameters.image}}"
      args: ["{{pod.name}} {{ .Values.a }} {{=inputs.oops}} {{workflow.labels.team}}", "{{ inputs.parameters.a }}"]
      env: [{name: A, value: "{{item.a}}{{workflow.failures}}"}]
  problems:
    - templates.main.container.args[1] failed to resolve {{inputs.parameters.a}}
    - templates.main.container.env[0].value failed to resolve {{item.a}}
    - templates.main.container.env[0].value failed to resolve {{workflow.failures}}
    - templates.main.container.image failed to resolve {{workflow.parameters.image}}

steps name their templates and loop one way:
  main:
    steps:
      - [{name: a, template: x}, {name: a, template: work, templateRef: {name: tools, template: greet}}]
      - [{name: b}, {name: c, template: take}]
      - [{name: d, template: work, withItems: [1], withSequence: {count: 1, end: 2}, depends: a, retries: 1}]
  problems:
    - templates.main.steps[0].a template name 'x' undefined
    - templates.main.steps[0].name 'a' is not unique
    - templates.main.steps[0].a template name cannot be specified with templateRef
    - templates.main.steps[1].b needs one of
    - templates.main.steps[1].c inputs.parameters.in was not supplied
    - templates.main.steps[2].d unknown field "depends"
    - templates.main.steps[2].d unknown field "retries"
    - templates.main.steps[2].d only one of withItems, withParam, withSequence
    - templates.main.steps[2].d only one of count or end

a step reads what earlier steps have:
  main:
    steps:
      - [{name: a, template: work, when: "{{steps.b.status}}"}]
      - [{name: b, template: work, when: "{{steps.a.outputs.result}} {{steps.a.outputs.parameters.out}} {{steps.a.ip}}"}]
      - [{name: c, template: work, withItems: [{os: a}], when: "{{item.os}} {{item.cpu}} {{tasks.a.status}}"}]
      - - name: d
          template: work
          withParam: "{{steps.c.outputs.parameters}}"
          hooks: {exit: {template: take, arguments: {parameters: [{name: in, value: "{{steps.d.exitCode}}"}]}}}
    outputs: {parameters: [{name: out, valueFrom: {parameter: "{{steps.d.outputs.parameters.other}}"}}]}
  problems:
    - templates.main.steps[0].a.when failed to resolve {{steps.b.status}}
    - templates.main.steps[1].b.when failed to resolve {{steps.a.ip}}
    - templates.main.steps[2].c.when failed to resolve {{item.cpu}}
    - templates.main.steps[2].c.when failed to resolve {{tasks.a.status}}
    - templates.main.outputs.parameters[0].valueFrom.parameter failed to resolve {{steps.d.outputs.parameters.other}}

a DAG has tasks:
  main: {dag: {}}
  problems: [templates.main must have at least one task]

dependencies exist and form no cycle:
  main:
    dag:
      target: a z
      tasks:
        - {name: a, template: work, dependencies: [b, x]}
        - {name: b, template: work, dependencies: [a]}
        - {name: 3rd, template: work, dependencies: [3rd]}
  problems:
    - templates.main.tasks.3rd name cannot begin with a digit
    - templates.main.tasks.a dependency 'x' not defined
    - "templates.main.tasks dependency cycle detected: a->b->a"
    - "templates.main.tasks dependency cycle detected: 3rd->3rd"
    - templates.main.targets target 'z' is not defined

depends stands alone and asks what can be known:
  main:
    dag:
      tasks:
        - {name: a, template: work, continueOn: {failed: true}}
        - {name: b, template: work, dependencies: [a]}
        - {name: c, template: work, depends: a.Won}
        - {name: d, template: work, depends: a.AnySucceeded}
  problems:
    - templates.main.tasks.a cannot use 'continueOn' when using 'depends'
    - templates.main.tasks.b cannot use both 'depends' and 'dependencies'
    - templates.main.tasks.c task result 'Won' for task 'a' is invalid
    - templates.main.tasks.d dependency 'a' uses an items-based condition

a task reads only from its ancestors:
  main:
    dag:
      tasks:
        - {name: c, template: take, depends: b, arguments: &from-a {parameters: [{name: in, value: "{{tasks.a.id}}"}]}}
        - {name: b, template: work, depends: a, when: "{{tasks.a.status}} {{tasks.d.status}}"}
        - {name: a, template: work}
        - {name: d, template: take, arguments: *from-a}
  problems:
    - templates.main.tasks.b missing dependency 'd' for {{tasks.d.status}}
    - templates.main.tasks.d missing dependency 'a' for parameter 'in'

inline templates see their own variables and their caller's:
  main:
    inputs: {parameters: [{name: outer, default: a}]}
    steps:
      - - name: a
          withItems: [{os: a}]
          inline:
            inputs: {parameters: [{name: inner, value: b}]}
            container: {image: "{{inputs.parameters.outer}}{{inputs.parameters.inner}}{{item.os}}{{item.cpu}}"}
  problems: ["templates.main.steps[0].a.inline.container.image failed to resolve {{item.cpu}}"]

referenced templates are checked where they are called:
  main:
    steps:
      - - {name: a, templateRef: {name: tools, template: greet}}
        - {name: b, templateRef: {name: tools, template: outer}}
        - {name: c, templateRef: {name: tools, template: other}}
        - {name: d, templateRef: {name: gone, template: greet}}
        - {name: e, templateRef: {name: not-looked-up, template: greet}}
  problems:
    - templates.main.steps[0].c template reference tools.other not found
    - templates.main.steps[0].d template reference gone.greet not found
    - templates.main.steps[0].a inputs.parameters.who was not supplied
    - WorkflowTemplate/tools.templates.broken.container.image may not be empty

a tag may decide a name, a dependency or an action:
  spec:
    arguments: {parameters: [{name: next, value: work}, {name: verb, value: get}]}
    templates: [{name: act, resource: {action: "{{workflow.parameters.verb}}"}}]
  main:
    dag:
      tasks:
        - {name: "run-{{workflow.parameters.next}}", template: "{{workflow.parameters.next}}"}
        - {name: b, template: act, dependencies: [run-work], when: "{{tasks.run-work.outputs.result}}"}
        - {name: c, template: act, when: "{{workflow.parameters.{{workflow.parameters.next}}}}"}

templates may call each other and export globals:
  main: {steps: [[{name: a, template: other}], [{name: b, template: work, when: "{{workflow.outputs.parameters.g}}"}]]}
  spec:
    templates:
      - {name: other, steps: [[{name: a, template: main}]], outputs: {parameters: [{name: a, value: a, globalName: g}]}}

unknown fields are ignored:
  main: {dag: {tasks: [{name: a, template: work, later: 1}]}, later: "{{steps.a}}"}
  spec: {later: 1, podPriority: null}

a key in the wrong case is named:
  main:
    dag: {tasks: [{name: a, template: work, withitems: [1]}]}
    retryStrategy: {Limit: 1}
    sidecars: [{name: a, workingdir: /a}]
  spec: {podGc: {}}
  problems:
    - "spec.podGc is in the wrong case: write podGC"
    - "templates.main.sidecars.workingdir is in the wrong case: write workingDir"
    - "templates.main.retryStrategy.Limit is in the wrong case: write limit"
    - "templates.main.tasks.a.withitems is in the wrong case: write withItems"

the fields that Argo has removed are accepted:
  main: {suspend: {}, priority: 1, synchronization: {semaphore: {configMapKeyRef: {name: a, key: b}}}}
  spec: {podPriority: 1, synchronization: {mutex: {name: a}}}

what is not honoured is named wherever it can run:
  spec:
    synchronization: {mutexes: [{name: a}, {name: b, database: true}]}
    templateDefaults: {nodeSelector: {kubernetes.io/os: windows}}
    hooks: {exit: {templateRef: {name: tools, template: pack}}}
  main: {steps: [[{name: a, inline: {container: {image: a}, nodeSelector: {kubernetes.io/os: windows}}}]]}
  unsupported:
    - spec.templateDefaults.nodeSelector asks for Windows
    - templates.main.steps[0].a.inline.nodeSelector asks for Windows
    - WorkflowTemplate/tools.templates.pack.nodeSelector asks for Windows

what is switched off or never runs need not be honoured:
  spec: {templates: [{name: unused, container: {image: a}, nodeSelector: {kubernetes.io/os: windows}}]}
  main: {container: {image: a}, outputs: {artifacts: [{name: a, path: /a, artifactGC: {strategy: Never}}]}}

an artifact's strategy is one that exists:
  spec: {artifactGC: {strategy: OnWorkflowSuccess}}
  main: {container: {image: a}, outputs: {artifacts: [{name: a, path: /a, artifactGC: {strategy: never}}]}}
  problems:
    - spec.artifactGC.strategy unknown strategy 'OnWorkflowSuccess'
    - templates.main.outputs.artifacts.a.artifactGC.strategy unknown strategy 'never'

cleanup policies that could not be followed are refused:
  spec:
    ttlStrategy: {secondsAfterSuccess: 1h, secondsAfterFailure: 0}
    podGC: {strategy: OnPodSuccess, labelSelector: {matchLabels: {keep: false}}}
  main: {container: {image: a}}
  problems:
    - spec.podGC.labelSelector.matchLabels.keep must be a string
    - spec.ttlStrategy.secondsAfterSuccess must be a whole number

a container's fields have the right types:
  spec:
    entrypoint: main
    templates:
      - name: main
        container: {image: busybox, args: [sleep, 1]}
        sidecars: [{name: side, image: busybox, env: [{name: PORT, value: 80}]}]
  problems:
    - "templates.main.container.args[1] invalid type: integer `1`, expected a string"
    - "templates.main.sidecars[0].env[0].value invalid type: integer `80`, expected a string"
