name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  TIDY: 1  # A standard runner has 14 GB of disk, which all the TensorFlows together exceed.

jobs:
  slow:
    uses: ./.github/workflows/slow.yml

  build:
    needs: slow
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/set-up
      - run: make release
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/

  test:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        choice:
          - MACHINES=x86_64 DISTRIBUTIONS=tensorflow
          - MACHINES=x86_64 DISTRIBUTIONS=tensorflow-cpu
          - MACHINES=aarch64
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/set-up
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist/
      - run: make test-matrix ${{ matrix.choice }}
