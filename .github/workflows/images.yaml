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
        architecture: [amd64, arm64]
    runs-on: ${{ matrix.architecture == 'arm64' && 'ubuntu-24.04-arm' || 'ubuntu-24.04' }}
    timeout-minutes: 60
    env:
      ARCHITECTURE: ${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
      # One job builds them all, since they share their compiled crates.
      - name: Build and start each image
        run: |
          for file in images/*.Dockerfile; do
            binary=$(basename "$file" .Dockerfile)
            image=localhost/argosy/$binary:$ARCHITECTURE
            docker build --file "$file" --tag "$image" .
            docker run --rm --read-only "$image" --help
            docker save --output "$binary-$ARCHITECTURE.tar" "$image"
          done
      - uses: actions/upload-artifact@v4
        with:
          name: image-${{ matrix.architecture }}
          path: "*-${{ matrix.architecture }}.tar"
          retention-days: 3
