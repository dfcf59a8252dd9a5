# Each row changes a workflow whose tasks `a` (`first`) and `b` (`task`) call `give` (`give`) and `work` (`template`, `container`).
# It must get one warning that has `said`, or none if it has no `said`.
- {}

# Containers
- {container: {image: "Alpine:3.23"}, said: never start}
- {container: {image: "{{inputs.parameters.in}}"}}
- {container: {name: Any_Name}}
- {container: {imagePullPolicy: always}, said: "did you mean `Always`?"}
- {container: {resources: {requests: {memory: 64Mi}, limits: {memory: 32Mi}}}, said: is above its limit of 32Mi}
- {container: {resources: {requests: {cpu: 300m, memory: 1Gi}, limits: {cpu: 0.3, memory: 1024Mi}}}}
- {container: {resources: {requests: {memory: 32m}}}, said: "did you mean `32Mi`?"}
- {container: {resources: {limits: {memory: 512}}}, said: means 512 bytes}
- {container: {resources: {requests: {cpu: 250}}}, said: "did you mean `250m`?"}
- {container: {resources: {requests: {cpu: 96}}}}
- {container: {resources: {limits: {gpu: 1}}}, said: is no resource}
- {container: {resources: {requests: {nvidia.com/gpu: 1}}}, said: no limit of the same amount}
- {container: {env: [{name: "A=1"}]}, said: name of a variable}
- {container: {env: [{name: A}, {name: A}]}, said: used twice}
- {container: {env: [{name: A, value: x, valueFrom: {fieldRef: {fieldPath: metadata.name}}}]}, said: beside a value}
- {container: {env: [{name: A, valueFrom: {fieldRef: {fieldPath: status.podIp}}}]}, said: "`status.podIP`"}
- {container: {env: [{name: A, valueFrom: {fieldRef: {fieldPath: "metadata.labels['a']"}}}]}}
- {container: {env: [{name: A, valueFrom: {secretKeyRef: {name: s}}}]}, said: key is missing}
- {container: {envFrom: [{secretRef: {name: db_login}}]}, said: not a valid name}
- {container: {ports: [{containerPort: 80800}]}, said: is above 65535}
- {container: {readinessProbe: {periodSeconds: 1}}, said: exactly one of}
- {container: {readinessProbe: {tcpSocket: {port: "80"}}}, said: without quotes}
- {container: {securityContext: {runAsNonRoot: true, runAsUser: 0}}, said: is root}
- {template: {sidecars: [{name: main, image: a}]}, said: used twice}
- {template: {sidecars: [{name: s, image: a, volumeMounts: [{name: v, mountPath: /v}]}]}, said: no volume is named v}
- {template: {initContainers: [{name: i, image: a, readinessProbe: {exec: {command: [a]}}}]}, said: on an init container}

# Pods
- {template: {metadata: {labels: {owner: a@b.c}}}, said: value of a label}
- {template: {metadata: {annotations: {Example.com/Owner: a@b.c}}}}
- {template: {metadata: {annotations: {my note: a}}}, said: not a valid key}
- {template: {volumes: [{name: my_data}]}, said: not a valid name}
- {template: {volumes: [{name: v, secret: {secretName: s, defaultMode: 644}}]}, said: "0644"}
- {template: {volumes: [{name: v, emptyDir: {}, secret: {secretName: s}}]}, said: more than one source}
- {template: {volumes: [{name: v}]}, container: {volumeMounts: [{name: v, mountPath: /v, subPath: /a}]}, said: within the volume}
- {spec: {serviceAccountName: ETL}, said: not a valid name}
- {spec: {tolerations: [{key: a, effect: NoSchedule, tolerationSeconds: 1}]}, said: not NoExecute}
- {spec: {tolerations: [{operator: Exists}]}}
- spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: In}]}]}}}}
  said: values is missing
- {spec: {volumeClaimTemplates: [{metadata: {name: v}, spec: {accessModes: [ReadWriteOnce]}}]}, said: storage is missing}
- {template: {podSpecPatch: '{"containers": [{"name": "work", "tty": true}]}'}, said: is named main}
- {template: {podSpecPatch: '{"containers": [{"name": "main", "resource": {"a": "{{inputs.parameters.in}}"}}]}'}, said: "`resources`"}
- {template: {podSpecPatch: '{"priority": {{inputs.parameters.in}}, "containers": [{"name": "main", "$patch": "merge"}]}'}}

# Commands
- {container: {command: [python main.py]}, said: name of one program}
- {container: {command: [sh, -c], args: [echo, hello]}, said: runs only the argument before}
- {container: {command: [sh, -ec], args: ['echo "$1"', sh, hello]}}
- {container: {command: [echo, a, ">", /a]}, said: no shell reads this}
- {container: {command: [echo, $DAY], env: [{name: DAY}]}, said: "`$(DAY)`"}
- {container: {command: [echo, $(DYA)], env: [{name: DAY}]}, said: "`DAY`"}
- {container: {command: [run, --options, --depth 1]}}

# Tags and expressions
- {container: {args: ["{{=day}}"]}, said: "`workflow.parameters.day`"}
- {container: {args: ["{{day}}"]}, said: "`workflow.parameters.day`"}
- {template: {script: {image: a, source: "render('{{ day }}', f'{item.a}')"}}}
- {container: {args: ["{{ = inputs.parameters.in}}"]}, said: a space before}
- {container: {args: ["{inputs.parameters.in}"]}, said: only one brace}
- {container: {args: [inputs.parameters.in]}, said: no braces}
- {container: {args: ["{{workflow.parameters.{{inputs.parameters.in}}}}"]}}
- {container: {args: ["{{=inputs.parameters.in * 2}}"]}, said: asInt}
- {container: {args: ["{{=asInt(inputs.parameters.in) * 2}}"]}}
- {container: {args: ["{{retries}}"]}, said: no retryStrategy}
- {container: {args: ["{{workflow.scheduledTime}}"]}, said: no CronWorkflow}
- {template: {outputs: {artifacts: [{name: o, path: /o, s3: {key: "a/{{workflow.parameters.day}/o.tgz"}}]}}, said: is not closed}
- {template: {outputs: {artifacts: [{name: o, path: /o, s3: {key: "{{workflow.name/{{pod.name}}.tgz"}}]}}, said: is not closed}
- {template: {inputs: {artifacts: [{name: i, path: /i, s3: {key: "{{workflow.parameters.dya}}"}}]}}, said: "`workflow.parameters.day`"}
- {spec: {podMetadata: {labels: {a: "{{workflow.parameters.dya}}", b: "{{pod.name}}"}}}, said: "`workflow.parameters.day`"}
- {spec: {hooks: {a: {template: give, expression: "workflow.staus == 'Failed'"}}}, said: "`workflow.status`"}
- {task: {hooks: {a: {template: give, expression: "tasks.b.status == 'failed'"}}}, said: "`Failed`"}
- {task: {hooks: {a: {template: give, expression: "let s = tasks.b.status; sprig.trim(s) == 'Failed'"}}}}
- {template: {retryStrategy: {expression: "lastRetry.exitcode != '1'"}}, said: lastRetry has}
- {template: {retryStrategy: {limit: 1, backoff: {factor: 2}}}, said: has no duration}

# Conditions
- {task: {when: "{{workflow.parameters.day}} > 2026-01-01"}, said: quotes}
- {task: {when: "'{{workflow.parameters.day}}' > 2026-01-01"}, said: subtraction}
- {task: {when: "'{{workflow.parameters.day}}' > '2026-01-01'"}}
- {task: {when: "{{workflow.name}} == eu-west"}, said: does not find the two equal}
- {task: {when: "{{workflow.name}} == 'true'"}, said: does not find the two equal}
- {task: {when: "{{workflow.name}} == a and {{workflow.uid}} == b"}, said: whatever its tags come to}
- {task: {when: "workflow.parameters.env == prod"}, said: needs its braces}
- {task: {when: "{{workflow.parameters.env}} == production"}, said: is never}
- {task: {when: "({{workflow.name}} + 1 > 2 || {{workflow.uid}}) && {{workflow.parameters.env}} in (dev, prod)"}}
- {task: {depends: "a.Succeeded || !a.Failed"}}

# What flows between tasks
- {task: {arguments: {parameters: [{name: in, value: "x{{tasks.a.outputs.parameters.out}}"}]}}, said: does not depend on a}
- {task: {arguments: {parameters: [{name: in, value: "{{=tasks.a.outputs.result}}"}]}}, said: "`depends`"}
- {task: {when: "{{tasks.a.outputs.result}} == x"}, said: does not depend on a}
- {task: {when: "{{tasks.a.outputs.result}} == x", depends: a}}
- template: {steps: [[{name: a, template: give}, {name: b, template: give, when: "{{steps.a.outputs.result}} == x"}]]}
  said: in the same group
- {task: {depends: a, arguments: {parameters: [{name: in, value: "{{tasks.a.outputs.artifacts.file}}"}]}}, said: is an artifact}
- first: {when: "{{workflow.name}} == x"}
  task: {depends: a, arguments: {parameters: [{name: in, value: "x{{tasks.a.outputs.result}}"}]}}
  said: whenever a is skipped
- first: {when: "{{workflow.name}} == x"}
  task: {depends: a.Succeeded, arguments: {parameters: [{name: in, value: "x{{tasks.a.outputs.result}}"}]}}
- first: {withSequence: {count: 2}}
  task: {depends: a, arguments: {artifacts: [{name: i, from: "{{tasks.a.outputs.artifacts.file}}"}]}}
  said: are not gathered
- {task: {arguments: {parameters: [{name: in, value: "{{item}}"}]}}, said: the step has no loop}
- {task: {withItems: [p, q]}, said: never reads its item}
- {task: {withItems: [{k: p}, {j: q}], arguments: {parameters: [{name: in, value: "{{item.k}}"}]}}, said: this item has no k}
- {task: {withSequence: {count: 2}}, container: {args: ["{{item}}"]}, said: pass it as an input}
- {task: {withSequence: {count: 2, format: part}}, said: makes items such as}
- {task: {withSequence: {count: 2}}, template: {outputs: {artifacts: [{name: o, path: /o, s3: {key: "{{inputs.parameters.in}}"}}]}}, said: only the last is kept}
- {task: {withSequence: {count: 2}}, template: {outputs: {artifacts: [{name: o, path: /o, s3: {key: "{{pod.name}}"}}]}}}
- {template: {memoize: {key: k, cache: {configMap: {name: c}}}}, said: the key has no tag}
- {template: {memoize: {key: "k_{{inputs.parameters.in}}", cache: {configMap: {name: c}}}}, said: no key of a cache}

# Artifacts, requests and resources
- {template: {inputs: {artifacts: [{name: i, path: /i, s3: {key: "s3://b/k"}}]}}, said: is a URL}
- {template: {inputs: {artifacts: [{name: i, path: /i, mode: 755, raw: {data: a}}]}}, said: "0755"}
- {template: {http: {url: example.com/a}}, said: is not a URL}
- {template: {http: {url: "{{inputs.parameters.in}}/a", method: post}}, said: "`POST`"}
- {template: {http: {url: "https://a", successCondition: response.status == 200}}, said: a response has statusCode}
- {template: {http: {url: "https://a", headers: [{name: content-type, value: application/json}], body: "{'a': 1}"}}, said: not JSON}
- {template: {resource: {action: get, successCondition: "status.phase == 'Done'"}}, said: label selector}
- {template: {resource: {action: create, manifest: "kind: A\n  a: {{workflow.name}}"}}, said: not YAML}
- {template: {resource: {action: create, manifest: "{{inputs.parameters.in}}"}}}

# Schedules
- {cron: {schedules: ["30 2 31 2 *"]}, said: never due}
- {cron: {schedules: ["0 0 29 2 *", "*/5 * * * *", "* 9-17 * * 1-5", "@daily", "30 2 * * *"]}}
- {cron: {schedules: ["* 2 * * *"]}, said: every minute}
- {cron: {schedules: ["*/90 * * * *"]}, said: "@every"}
- {cron: {schedules: ["0 9 1-7 * 1"]}, said: and also on each}
- {cron: {schedules: ["30 2 * * *"], timezone: Europe/Berlin}, said: "is skipped when they go forward, and comes twice"}
- {cron: {schedules: ["0 3 * * *"], timezone: Europe/Berlin}}

# Variables that nothing expands
- {container: {env: [{name: A, value: a}, {name: B, value: "${A}/b"}]}, said: "write `$(A)`"}
- {container: {env: [{name: PATH, value: "$PATH:/b"}]}, said: set it in the command}
- {container: {env: [{name: B, value: "$(A)/b"}, {name: A, value: a}]}, said: is not listed before this}
- {container: {env: [{name: B, value: "$(HOST)/b"}]}, said: has no variable HOST}
- {container: {env: [{name: B, value: "$(HOST)/b"}], envFrom: [{secretRef: {name: s}}]}}
- {container: {env: [{name: A, value: a}, {name: B, value: "$(A)/$$(C)/$(DB_SERVICE_HOST)"}, {name: C, value: "echo $A"}]}}
- {container: {command: [build, "app:$SHA"]}, said: list it under `env`}
- {container: {command: [build, "app:$(SHA)"]}, said: has no variable SHA}
- {container: {command: [awk, "{print$NF}"]}}

# Scripts and their outputs
- {template: {script: {image: a, command: [bash], source: "# sums\nimport json\n"}}, said: the script is Python}
- {template: {script: {image: a, command: [python3, -u], source: "set -e\nls"}}, said: is run by python3}
- {template: {script: {image: a, command: [bash], source: "python - <<E\nimport json\nE"}}}
- {first: {template: work}, task: {depends: a, when: "{{tasks.a.outputs.result}} == 1"}, template: {script: {image: a, command: [python], source: "import json\nmax(1, 2)"}}, said: prints nothing}
- {first: {template: work}, task: {depends: a, when: "{{tasks.a.outputs.result}} == 1"}, template: {script: {image: a, command: [python], source: "import app\napp.run()"}}}
- {container: {command: [sh, -c, "date > /tmp/day.txt"]}, template: {outputs: {parameters: [{name: o, valueFrom: {path: /tmp/day}}]}}, said: but names /tmp/day.txt}
- {container: {command: [unzip, /tmp/day.zip]}, template: {outputs: {artifacts: [{name: o, path: /tmp/day}]}}}
- {template: {outputs: {artifacts: [{name: o, path: "/out/*.xml"}]}}, said: has a wildcard}
- {template: {outputs: {parameters: [{name: o, valueFrom: {path: $HOME/o}}]}}, said: is not expanded}

# Manifests
- {template: {resource: {action: apply, manifest: "{apiVersion: v1, kind: ConfigMap, metadata: {generateName: a-}}"}}, said: needs a name}
- {template: {resource: {action: get, flags: [job, a], successCondition: status.succeeded >= 1}}, said: "write `> 0`"}
- {template: {resource: {action: get, flags: [job, a], successCondition: .status.succeeded > 0}}, said: label selector}
- {template: {resource: {action: get, flags: [job, a]}, outputs: {parameters: [{name: o, valueFrom: {jsonPath: .metadata.name}}]}}, said: has no braces}
- {template: {resource: {action: get, flags: [job, a]}, outputs: {parameters: [{name: o, valueFrom: {jqFilter: "{.a}"}}]}}, said: is a JSONPath}
- template: {resource: {action: create, manifest: "{apiVersion: batch/v1, kind: Job, metadata: {name: a}, spec: {template: {spec: {containers: [{name: a, image: a}]}}}}"}}
  said: Never or OnFailure
- template: {resource: {action: create, manifest: "{apiVersion: v1, kind: Pod, metadata: {name: a}, spec: {containers: [{name: a, image: '{{workflow.name}}', arg: [a]}]}}"}}
  said: did you mean `args`?

# Probes, volumes, resources and affinity
- {container: {ports: [{name: pg, containerPort: 1}], readinessProbe: {tcpSocket: {port: db}}}, said: is no port of the container}
- {container: {ports: [{name: pg, containerPort: 1}], readinessProbe: {tcpSocket: {port: pg}}}}
- {container: {resources: {requests: {cpu: 1, hugepages-2Mi: 4Mi}}}, said: has no limit of the same amount}
- {spec: {volumes: [{name: v, nfs: {server: s, path: data}}]}, said: does not begin with}
- {spec: {volumes: [{name: v, hostPath: {path: /a/../b}}]}, said: "has `..` in it"}
- {spec: {volumes: [{name: v, downwardAPI: {items: [{path: a}]}}]}, said: exactly one of fieldRef}
- {spec: {affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: a b}]}}}, said: is not a valid key}
- spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchExpressions: [{key: a, operator: Gt, values: ["1", "2"]}]}]}}}}
  said: more than one value

# Repetition, and conditions that a caller has tested
- {task: {withItems: [1, 2], arguments: {parameters: [{name: in, value: "{{workflow.name}}"}]}}}
- {task: {withParam: "[1, 2]", arguments: {parameters: [{name: in, value: "{{workflow.name}}"}]}}}
- {task: {withItems: [1, 2], arguments: {parameters: [{name: in, value: "1"}]}}, said: never reads its item}
- task: {when: "{{workflow.name}} != x", arguments: {parameters: [{name: in, value: "{{workflow.name}}"}]}}
  template: &guarded
    steps:
      - [{name: c, template: give, when: "{{inputs.parameters.in}} != x"}]
      - [{name: d, template: give, arguments: {parameters: [{name: in, value: "x{{steps.c.outputs.result}}"}]}}]
- task: {when: "{{workflow.name}} != y", arguments: {parameters: [{name: in, value: "{{workflow.name}}"}]}}
  template: *guarded
  said: whenever c is skipped

# Files on a volume
- &files
  spec: {volumeClaimTemplates: [{metadata: {name: v}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]}
  give: {container: {image: a, command: [sh, -c, "make > /v/a.csv"], volumeMounts: &v [{name: v, mountPath: /v}]}}
  container: {command: [sh, -c, "cat /v/*.csv"], volumeMounts: *v}
  task: {depends: a}
- {<<: *files, task: {}, said: while a may still be writing it}
- {<<: *files, task: {}, container: {command: [sh, -c, "cat /v/*.json"], volumeMounts: *v}}
- {<<: *files, container: {command: [sh, -c, "cat /v/*.csv"]}, said: does not mount that}
- {<<: *files, spec: {volumes: [{name: v, emptyDir: {}}]}, said: an emptyDir v of its own}
- {<<: *files, first: {withSequence: {count: 2}}, said: every item of this loop writes over /v/a.csv}
- {template: {inputs: {artifacts: [{name: f, path: /input/a.csv, raw: {data: x}}]}}, container: {command: [cat, /in/a.csv]}, said: but names /in/a.csv}

# What a program needs
- {container: {command: [bash, -c, "true"]}, said: the image busybox has no bash}
- {container: {image: "team/busybox", command: [bash, -c, "true"]}}
- {container: {command: [sh, -c, "login $DB_PASSWORD"], env: [{name: DB_PASS, value: x}]}, said: never reads $DB_PASS}
- {container: {command: [sh, -c, "DB_PASSWORD=1; login $DB_PASSWORD"], env: [{name: DB_PASS, value: x}]}}
- give: {script: {image: a, command: [python], source: "print(['a', 'b'])"}}
  task: {depends: a, withParam: "{{tasks.a.outputs.result}}", arguments: {parameters: [{name: in, value: "{{item}}"}]}}
  said: prints a Python list
