# Unit tests for ../report.yaml, with no cluster:
#   argosy simulate examples/report.yaml --mocks examples/mocks/report.yaml
name: the total counts every port, after a retry
mocks:
  - {step: list-ports, result: [Venice, Ragusa, Alexandria]}
  - {step: fetch-rate, result: 12, duration: 20s}
  - {step: fetch-rate, attempt: 0, exitCode: 1}
  - {step: count, outputs: {crates: 60}, duration: 2m}
  - {step: count, item: Alexandria, outputs: {crates: 100}, duration: 5m}
expect:
  within: 10m
  steps:
    - {step: fetch-rate, phase: Succeeded, attempts: 2}
    - {step: count, count: 3}
    - {step: total, inputs: {crates: 220, rate: 12}}
