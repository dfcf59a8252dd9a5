apiVersion: argoproj.io/v1alpha1
kind: WorkflowTemplate
metadata: {name: churn, namespace: ml}
spec:
  entrypoint: main
  onExit: report
  serviceAccountName: ml-runner
  activeDeadlineSeconds: 43200
  ttlStrategy: {secondsAfterSuccess: 86400}
  arguments:
    parameters:
      - {name: stage, value: staging, enum: [staging, production]}
      - {name: min-auc, value: "0.8"}
      - {name: markets, value: '["pt", "es", "fr"]'}
  podMetadata:
    labels: {model: churn, stage: "{{workflow.parameters.stage}}"}
  volumeClaimTemplates:
    - metadata: {name: scratch}
      spec:
        accessModes: [ReadWriteMany]
        resources: {requests: {storage: 50Gi}}
  templates:
    - name: main
      dag:
        tasks:
          - name: snapshot
            template: snapshot
          - name: features
            depends: snapshot
            template: features
            withParam: "{{workflow.parameters.markets}}"
            arguments:
              parameters:
                - {name: market, value: "{{item}}"}
                - {name: week, value: "{{tasks.snapshot.outputs.parameters.week}}"}
          - name: train
            depends: features
            template: train
            arguments:
              parameters:
                - {name: week, value: "{{tasks.snapshot.outputs.parameters.week}}"}
                - {name: epochs, value: "40"}
          - name: evaluate
            depends: train
            template: evaluate
            arguments:
              artifacts: [{name: model, from: "{{tasks.train.outputs.artifacts.model}}"}]
          - name: release
            depends: evaluate.Succeeded
            when: "{{tasks.evaluate.outputs.result}} >= {{workflow.parameters.min-auc}}"
            template: release
            arguments:
              parameters: [{name: version, value: "{{tasks.snapshot.outputs.parameters.week}}"}]
          - name: alert
            depends: train.Failed || train.Errored
            templateRef: {name: chat, template: post, clusterScope: true}
            arguments:
              parameters: [{name: text, value: training broke}, {name: channel, value: oncall}]

    - name: snapshot
      retryStrategy:
        limit: 3
        expression: asInt(lastRetry.exitCode) == 75
        backoff: {duration: 2m, factor: 2, maxDuration: 1h}
      container:
        image: registry.example.com/ml/warehouse-cli:4.2.0
        command: [bash, -c]
        args: ['snapshot --url "$URL" --print-week > /tmp/week.txt']
        env:
          - name: URL
            valueFrom: {configMapKeyRef: {name: ml-limits, key: warehouse-url}}
          - name: PASSWORD
            valueFrom: {secretKeyRef: {name: warehouse-login, key: password}}
      outputs:
        parameters: [{name: week, valueFrom: {path: /tmp/week.txt}}]

    - name: features
      inputs:
        parameters: [{name: market}, {name: week}]
      memoize:
        key: features-{{inputs.parameters.market}}-{{inputs.parameters.week}}
        maxAge: 168h
        cache: {configMap: {name: feature-cache}}
      container:
        image: registry.example.com/ml/features:1.9
        command: [python, -m, features]
        args: [--market, "{{inputs.parameters.market}}", --out, /work/features.parquet]
        resources:
          requests: {cpu: 500m, memory: 2Gi}
          limits: {memory: 4Gi}
      outputs:
        artifacts:
          - name: table
            path: /work/features.parquet
            archive: {none: {}}
            s3: {key: "features/{{inputs.parameters.week}}/{{inputs.parameters.market}}.parquet"}

    - name: train
      inputs:
        parameters: [{name: week}, {name: epochs, default: "5"}]
        artifacts:
          - name: tables
            path: /data
            s3: {key: "features/{{inputs.parameters.week}}"}
      synchronization:
        semaphores: [{configMapKeyRef: {name: ml-limits, key: gpus}}]
      timeout: 6h
      nodeSelector: {accelerator: a100}
      tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
      volumes: [{name: shm, emptyDir: {medium: Memory}}]
      container:
        image: registry.example.com/ml/trainer:2.4.1
        command: [python, train.py]
        args: [--data, /data, --epochs, "{{inputs.parameters.epochs}}", --save, /scratch/model.pt]
        resources:
          requests: {cpu: "4", memory: 16Gi}
          limits: {memory: 16Gi, nvidia.com/gpu: 1}
        volumeMounts:
          - {name: scratch, mountPath: /scratch}
          - {name: shm, mountPath: /dev/shm}
      sidecars:
        - name: tensorboard
          image: tensorflow/tensorflow:2.17.0
          command: [tensorboard, --logdir, /scratch/logs]
          mirrorVolumeMounts: true
          ports: [{name: web, containerPort: 6006}]
      outputs:
        artifacts: [{name: model, path: /scratch/model.pt}]

    - name: evaluate
      inputs:
        artifacts: [{name: model, path: /in/model.pt}]
      script:
        image: registry.example.com/ml/trainer:2.4.1
        command: [python]
        source: |
          from scoring import auc
          print(auc("/in/model.pt"))

    - name: release
      inputs:
        parameters: [{name: version}]
      steps:
        - - name: approve
            template: approve
            when: "{{workflow.parameters.stage}} == production"
        - - name: deploy
            template: deploy
            arguments:
              parameters: [{name: version, value: "{{inputs.parameters.version}}"}]

    - name: approve
      suspend: {duration: 4h}

    - name: deploy
      inputs:
        parameters: [{name: version}]
      resource:
        action: apply
        successCondition: status.readyReplicas > 0
        manifest: |
          apiVersion: apps/v1
          kind: Deployment
          metadata:
            name: churn-{{workflow.parameters.stage}}
          spec:
            selector:
              matchLabels: {app: churn}
            template:
              metadata:
                labels: {app: churn}
              spec:
                containers:
                  - name: server
                    image: registry.example.com/ml/server:3.0
                    args: [--model, "{{inputs.parameters.version}}"]

    - name: report
      steps:
        - - name: failure
            when: "{{workflow.status}} != Succeeded"
            templateRef: {name: chat, template: post, clusterScope: true}
            arguments:
              parameters: [{name: text, value: "{{workflow.name}} ended as {{workflow.status}}"}]
