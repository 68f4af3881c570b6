name: CI

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    # The sandbox takes containerd from this release of Ubuntu, so moving to another is a change to try first.
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
      # Each new Rust brings new pedantic lints, which would fail a change that has nothing to do with them.
      - run: rustup default 1.95
      - run: rustup component add clippy rustfmt
      - name: Run every check and test
        # The node tier needs root.
        run: |
          sudo apt-get update
          sudo env "PATH=$PATH" "HOME=$HOME" .ci/run

  images:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - name: Build and run the operator's image
        run: |
          docker build --file manifests/Dockerfile --tag trainyard .
          docker run --rm --read-only trainyard --version
          install --directory --mode=777 installed
          docker run --rm --read-only --volume "$PWD/installed:/out" --entrypoint /trainyard-agent trainyard install /out
          installed/agent run --grace 1 --termination-file /dev/null -- true
      - name: Build and run the image that delivers kubectl
        run: |
          docker build --tag kubectl-delivery manifests/kubectl-delivery
          install --directory --mode=777 delivered
          docker run --rm --env TARGET_DIR=/out --volume "$PWD/delivered:/out" kubectl-delivery
          delivered/kubectl version --client
