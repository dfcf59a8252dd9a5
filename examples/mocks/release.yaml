# Each document is one case for ../release.yaml.
name: a healthy release goes to production
mocks:
  - {step: check, result: healthy}
expect:
  steps:
    - {step: production, phase: Succeeded, inputs: {environment: production}}
---
name: a sick one does not
mocks:
  - {step: check, result: sick}
expect:
  steps:
    - {step: production, phase: Skipped}
---
name: nothing follows a failed deploy to staging
mocks:
  - {template: deploy, inputs: {environment: staging}, exitCode: 1}
expect:
  phase: Failed
  pods: 1
