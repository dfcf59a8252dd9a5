name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  test:
    uses: ./.github/workflows/test.yaml
  advisories:
    uses: ./.github/workflows/advisories.yaml
  images:
    uses: ./.github/workflows/images.yaml
  macos:
    strategy:
      fail-fast: false
      matrix:
        include:
          - {architecture: arm64, runner: macos-15}
          - {architecture: amd64, runner: macos-15-intel}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    env:
      ASSET: argosy-darwin-${{ matrix.architecture }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95
      - run: cargo build --locked --release --package argosy-cli
      - run: target/release/argosy run --host examples/report.yaml
        timeout-minutes: 5
      - run: cp target/release/argosy "$ASSET"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ env.ASSET }}
          path: ${{ env.ASSET }}
          retention-days: 3
  publish:
    needs: [test, advisories, images, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
    env:
      TAG: ${{ github.ref_name }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: image-*
          path: target/archives
          merge-multiple: true
      - uses: actions/download-artifact@v4
        with:
          pattern: argosy-darwin-*
          path: target/macos
          merge-multiple: true
      - name: Load the images, and check their version against the tag
        run: |
          for archive in target/archives/*.tar; do docker load --input "$archive"; done
          test "$(docker run --rm localhost/argosy/argosy:amd64 --version)" = "argosy ${TAG#v}"
          echo "REGISTRY=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"
      - name: Gather the manifests and the CLI
        run: |
          rustup default 1.95
          cargo xtask bundle --registry "$REGISTRY" --tag "$TAG" --output target/assets
          for architecture in amd64 arm64; do
            container=$(docker create --platform "linux/$architecture" "localhost/argosy/argosy:$architecture")
            docker cp "$container:/bin/argosy" "target/assets/argosy-linux-$architecture"
          done
          cp target/macos/* target/assets
          cd target/assets
          sums=$(sha256sum -- *)
          echo "$sums" >SHA256SUMS
      - name: Publish the images
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for file in images/*.Dockerfile; do
            binary=$(basename "$file" .Dockerfile)
            image=$REGISTRY/$binary:$TAG
            for architecture in amd64 arm64; do
              docker tag "localhost/argosy/$binary:$architecture" "$image-$architecture"
              docker push "$image-$architecture"
            done
            docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
          done
          # Some versions of Argo's chart add this to the executor's tag.
          docker buildx imagetools create --tag "$REGISTRY/supervisor:$TAG-nonroot" "$REGISTRY/supervisor:$TAG"
      - run: gh release create "$TAG" --verify-tag --generate-notes target/assets/*
