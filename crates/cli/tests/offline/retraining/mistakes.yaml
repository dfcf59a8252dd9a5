# Each mistake replaces the first `right` in the files with `wrong`. `said` is part of what lint or simulate must print.
- right: '"15 5 * * 1"'
  wrong: '"0 15 5 * * 1"'
  said: "exactly 5 fields"
- right: '"15 5 * * 1"'
  wrong: '"15 5 * * 7"'
  said: "above maximum (6)"
- right: Europe/Lisbon
  wrong: Europe/Lisboa
  said: "invalid timezone"
- right: "{team: growth}"
  wrong: "{team: growth & retention}"
  said: "not a valid value of a label"
- right: '{name: min-auc, value: "0.82"}'
  wrong: '{name: min_auc, value: "0.82"}'
  said: "did you mean `min-auc`?"
- right: "{name: stage, value: production}"
  wrong: "{name: stage, value: prod}"
  said: "is not in the enum"
- right: 'gpus: "2"'
  wrong: "gpus: 2"
  said: "has no number in quotes"
- right: "key: password}"
  wrong: "key: pass}"
  said: "has no key pass"
- right: "{name: warehouse-login, namespace: ml}"
  wrong: "{name: warehouse-login, namespace: default}"
  said: "is in the namespace default"
- right: "template: post, clusterScope: true}"
  wrong: "template: post}"
  said: "set `clusterScope: true`"
- right: "response.statusCode == 200"
  wrong: 'response.statusCode == "200"'
  said: "statusCode is a number"
- right: '''{"text": "{{inputs.parameters.text}}"}'''
  wrong: '''{"text": {{inputs.parameters.text}} }'''
  said: "the body that post sends is not JSON"
- right: "activeDeadlineSeconds: 43200"
  wrong: "activeDeadlineSeconds: 4320"
  said: "deadline"
- right: '''["pt", "es", "fr"]'''
  wrong: '"[''pt'', ''es'', ''fr'']"'
  said: "not a JSON list"
- right: "model: churn,"
  wrong: 'model: churn, started: "{{workflow.creationTimestamp}}",'
  said: "metadata.labels.started"
- right: "storage: 50Gi"
  wrong: "storage: 50GB"
  said: "must be a quantity"
- right: "[ReadWriteMany]"
  wrong: "[RWX]"
  said: "is not one of ReadWriteOnce"
- right: "depends: features"
  wrong: "depends: snapshot"
  said: "train reads features/2026-W05 while features"
- right: 'market, value: "{{item}}"'
  wrong: 'market, value: "{{item.market}}"'
  said: "failed to resolve {{item.market}}"
- right: '{name: epochs, value: "40"}'
  wrong: '{name: n_epochs, value: "40"}'
  said: "has no input n_epochs"
- right: "{{tasks.train.outputs.artifacts.model}}"
  wrong: "{{steps.train.outputs.artifacts.model}}"
  said: "failed to resolve {{steps.train"
- right: ">= {{workflow.parameters.min-auc}}"
  wrong: "=> {{workflow.parameters.min-auc}}"
  said: "invalid token: '=>'"
- right: "train.Failed || train.Errored"
  wrong: "train.Failed && train.Errored"
  said: "this never holds"
- right: "asInt(lastRetry.exitCode) == 75"
  wrong: "lastRetry.exitCode == 75"
  said: "is a string, and 75 is not"
- right: "maxDuration: 1h"
  wrong: "maxDuration: 1m"
  said: "never retried"
- right: "command: [bash, -c]"
  wrong: "command: [bash]"
  said: "without -c"
- right: "> /tmp/week.txt"
  wrong: "> /tmp/week"
  said: "never names /tmp/week.txt"
- right: "key: features-{{inputs.parameters.market}}-"
  wrong: "key: features-"
  said: "share the memoized result"
- right: "maxAge: 168h"
  wrong: "maxAge: 7d"
  said: "is not a duration"
- right: "cpu: 500m, memory: 2Gi"
  wrong: "cpu: 500Mi, memory: 2Gi"
  said: "did you mean `500m`?"
- right: "            archive: {none: {}}\n"
  wrong: ""
  said: "stored as a gzipped tar"
- right: '{key: "features/{{inputs.parameters.week}}"}'
  wrong: '{key: "feature/{{inputs.parameters.week}}"}'
  said: "did you mean features/2026-W05?"
- right: "nvidia.com/gpu: 1"
  wrong: "nvidia.com/gpu: 0.5"
  said: "is not a whole number"
- right: "operator: Exists,"
  wrong: 'operator: Exists, value: "true",'
  said: "though the operator is Exists"
- right: "{name: scratch, mountPath: /scratch}"
  wrong: "{name: workdir, mountPath: /scratch}"
  said: "volume 'workdir' not found"
- right: '--epochs, "{{inputs.parameters.epochs}}"'
  wrong: '"--epochs {{inputs.parameters.epochs}}"'
  said: "are one argument"
- right: "name: tensorboard"
  wrong: "name: tensorBoard"
  said: "is not a valid name"
- right: "        command: [python]\n"
  wrong: "        command: [python, -c]\n"
  said: "makes its path the program"
- right: "          kind: Deployment\n          metadata:\n            name:"
  wrong: "          kind: Deployment\n          metadata:\n          name:"
  said: "has no metadata.name"
- right: "{{workflow.status}} != Succeeded"
  wrong: "{{workflow.status}} != Success"
  said: "no status is ever Success"
