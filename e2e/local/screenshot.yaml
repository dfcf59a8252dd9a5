# The run in the README's screenshot: two of its 24 regions fail to load.
apiVersion: argoproj.io/v1alpha1
kind: Workflow
metadata:
  generateName: nightly-etl-
spec:
  entrypoint: main
  onExit: notify
  arguments:
    parameters:
      - {name: day, value: "2026-11-30"}
  templates:
    - name: main
      dag:
        tasks:
          - {name: fetch-orders, template: work}
          - {name: fetch-rates, template: flaky}
          - {name: fetch-customers, template: work}
          - {name: check-schema, template: work, depends: fetch-orders && fetch-customers}
          - {name: snapshot, template: work, depends: fetch-customers}
          - name: load-region
            template: load
            depends: check-schema && fetch-rates
            withSequence: {count: 24}
            arguments:
              parameters:
                - {name: region, value: "{{item}}"}
          - {name: index, template: work, depends: check-schema && snapshot}
          - {name: publish, template: work, depends: load-region && index}
    - name: work
      script: {image: "busybox:1.37", command: [sh], source: sleep 2}
    - name: flaky
      retryStrategy: {limit: 2}
      script: {image: "busybox:1.37", command: [sh], source: "sleep 1; [ {{retries}} = 1 ]"}
    - name: load
      inputs:
        parameters:
          - name: region
      outputs:
        parameters:
          - {name: rows, valueFrom: {path: /tmp/rows}}
      script:
        image: busybox:1.37
        command: [sh]
        source: |
          region={{inputs.parameters.region}}
          echo "reading orders/{{workflow.parameters.day}}/region-$region.csv"
          echo "48210 rows, 14 columns"
          sleep 1
          case $region in 7 | 19) echo 'error: column "currency" is missing in row 1' >&2; exit 1 ;; esac
          echo 48210 > /tmp/rows
    - name: notify
      container: {image: "busybox:1.37", command: [echo, "{{workflow.status}}"]}
