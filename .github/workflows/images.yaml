name: images
on:
  push:
    branches: [main]
  pull_request:
    paths: [images/**, .dockerignore, Cargo.*, crates/xtask/**, .github/workflows/images.yaml]
  workflow_call:
permissions:
  contents: read
jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        image: [workflow-controller, cron-controller, gc-controller, webhook, argosy, executor, supervisor]
        architecture: [amd64, arm64]
    runs-on: ${{ matrix.architecture == 'arm64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    timeout-minutes: 45
    env:
      BINARY: ${{ matrix.image }}
      IMAGE: localhost/argosy/${{ matrix.image }}:${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
      - run: docker build --file "images/$BINARY.Dockerfile" --tag "$IMAGE" .
      - run: docker run --rm --read-only "$IMAGE" --help
      - run: docker save --output "${{ matrix.image }}-${{ matrix.architecture }}.tar" "$IMAGE"
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.image }}-${{ matrix.architecture }}
          path: ${{ matrix.image }}-${{ matrix.architecture }}.tar
          retention-days: 3
