name: advisories
# An advisory can appear while the code stands still, so this also runs every day.
on:
  push:
    branches: [main]
  pull_request:
    paths: [Cargo.lock, deny.toml, .github/workflows/advisories.yaml]
  schedule:
    - cron: "17 5 * * *"
  workflow_call:
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: e2e/install lint target/venv
      - run: target/venv/bin/cargo-deny --locked check advisories
