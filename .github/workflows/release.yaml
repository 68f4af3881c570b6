name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  GH_TOKEN: ${{ github.token }}

jobs:
  version:
    runs-on: ubuntu-latest
    outputs:
      number: ${{ steps.read.outputs.number }}
      images: ${{ steps.read.outputs.images }}
    steps:
      - uses: actions/checkout@v5
      - name: Check that the tag is the code's version
        id: read
        run: |
          grep --fixed-strings --line-regexp "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
          echo "number=${GITHUB_REF_NAME#v}" >>"$GITHUB_OUTPUT"
          echo "images=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_OUTPUT"

  binary:
    needs: version
    strategy:
      matrix:
        include:
          # A binary needs at least the glibc that it was built with. The container keeps that at 2.31 on any runner.
          - {runner: ubuntu-latest, container: "rust:1.95-bullseye", platform: linux-amd64}
          - {runner: ubuntu-24.04-arm, container: "rust:1.95-bullseye", platform: linux-arm64}
          - {runner: macos-latest, container: "", platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    container: ${{ matrix.container }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup default 1.95
      - run: cargo build --locked --release --package trainyard
      - run: tar -czf "trainyard-${{ matrix.platform }}.tar.gz" LICENSE -C target/release trainyard
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: trainyard-*.tar.gz

  image:
    needs: version
    strategy:
      matrix:
        include:
          - {runner: ubuntu-latest, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      IMAGES: ${{ needs.version.outputs.images }}
      TAG: ${{ needs.version.outputs.number }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
      - run: docker login "${IMAGES%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - run: docker build --push --tag "$IMAGES/trainyard:$TAG" --file manifests/Dockerfile .
      - run: docker build --push --tag "$IMAGES/kubectl-delivery:$TAG" manifests/kubectl-delivery

  publish:
    needs: [version, binary, image]
    runs-on: ubuntu-latest
    permissions:
      contents: write
      packages: write
    env:
      IMAGES: ${{ needs.version.outputs.images }}
      VERSION: ${{ needs.version.outputs.number }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          path: dist
          pattern: "{linux,darwin}-*"
          merge-multiple: true
      - name: Join each image's architectures under one tag
        run: |
          docker login "${IMAGES%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          for name in trainyard kubectl-delivery; do
            docker buildx imagetools create --tag "$IMAGES/$name:$VERSION" "$IMAGES/$name:$VERSION"-{amd64,arm64}
          done
      - name: Package the chart, pointed at the images
        run: |
          yq --inplace '.image.repository = strenv(IMAGES) + "/trainyard"' manifests/chart/values.yaml
          yq --inplace '.kubectlDeliveryImage.repository = strenv(IMAGES) + "/kubectl-delivery"' \
            manifests/chart/values.yaml
          helm package manifests/chart --destination dist
          helm push "dist/trainyard-$VERSION.tgz" "oci://$IMAGES/charts"
      - name: Create the release
        working-directory: dist
        run: |
          sha256sum trainyard-* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*
