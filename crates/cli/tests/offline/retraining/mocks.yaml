name: a good model is released
mocks:
  - {step: snapshot, outputs: {week: 2026-W05}, duration: 5m}
  - {step: features, duration: 20m}
  - {step: train, duration: 3h}
  - {step: evaluate, result: 0.9}
expect:
  steps: [{step: deploy, phase: Succeeded}]
