name: test
on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
permissions:
  contents: read
env:
  CARGO_INCREMENTAL: "0"
jobs:
  check:
    strategy:
      fail-fast: false
      matrix:
        group: [lint, unit]
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: Swatinem/rust-cache@v2
        with:
          key: ${{ matrix.group }}
      - run: apt-get update && apt-get install --yes --no-install-recommends python3-venv
      - run: cargo xtask test ${{ matrix.group }}

  e2e:
    strategy:
      fail-fast: false
      matrix:
        install: [split, all-in-one]
        layout: [usual, initless]
        database: [postgres, mysql]
        include:
          # One job also runs every other end-to-end test.
          - {install: split, layout: usual, database: postgres, tests: test_}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: Swatinem/rust-cache@v2
      - uses: actions/checkout@v4
        with:
          repository: argoproj/argo-helm
          ref: argo-workflows-1.0.18
          path: target/argo-helm
      - run: sudo e2e/install databases && sudo apt-get install --yes --no-install-recommends prometheus
      - run: cargo xtask test e2e -k "$TESTS"
        env:
          TESTS: ${{ matrix.tests || 'test_a_combination' }}
          ARGO_CHART: target/argo-helm/charts/argo-workflows
          ARGOSY_COMBINATION: ${{ !matrix.tests && format('{0},{1},{2}', matrix.install, matrix.layout, matrix.database) || '' }}
