# A DAG that fans out over a list made at run time, retries a flaky task, joins the results, and always reports.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: report-
spec:
  entrypoint: main
  onExit: notify
  templates:
    - name: main
      dag:
        tasks:
          - name: list-ports
            template: list-ports
          - name: fetch-rate
            template: fetch-rate
          - name: count
            depends: list-ports
            template: count
            withParam: "{{tasks.list-ports.outputs.result}}"
            arguments:
              parameters:
                - {name: port, value: "{{item}}"}
          - name: total
            depends: count && fetch-rate
            template: total
            arguments:
              parameters:
                - name: crates
                  value: "{{= sum(map(fromJSON(tasks.count.outputs.parameters.crates), int(#))) }}"
                - name: rate
                  value: "{{tasks.fetch-rate.outputs.result}}"

    - name: list-ports
      script:
        image: busybox:1.37
        command: [sh]
        source: echo '["Venice", "Ragusa", "Alexandria"]'

    - name: fetch-rate
      retryStrategy:
        limit: 2
      script:
        image: busybox:1.37
        command: [sh]
        source: |
          if [ {{retries}} = 0 ]; then echo "the exchange is closed; trying again" >&2; exit 1; fi
          echo 12

    - name: count
      inputs:
        parameters:
          - name: port
      outputs:
        parameters:
          - name: crates
            valueFrom: {path: /tmp/crates}
      script:
        image: busybox:1.37
        command: [sh]
        env:
          - {name: PORT, value: "{{inputs.parameters.port}}"}
        source: |
          echo $((${#PORT} * 10)) > /tmp/crates
          echo "$PORT holds $(cat /tmp/crates) crates"

    - name: total
      inputs:
        parameters:
          - name: crates
          - name: rate
      script:
        image: busybox:1.37
        command: [sh]
        source: |
          crates={{inputs.parameters.crates}}
          echo "$crates crates are worth $((crates * {{inputs.parameters.rate}})) ducats"

    - name: notify
      container:
        image: busybox:1.37
        command: [echo, "{{workflow.name}} ended: {{workflow.status}}"]
