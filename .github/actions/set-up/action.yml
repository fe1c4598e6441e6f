name: Set up
description: Installs the Pythons, micromamba, qemu and ccache, and restores ccache's folder.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        # The last is the default.
        python-version: |
          3.10
          3.11
          3.13
          3.12
    - uses: mamba-org/setup-micromamba@v2
    - run: sudo apt-get update -qq && sudo apt-get install -qq ccache qemu-user
      shell: bash
    - uses: actions/cache@v4
      with:
        path: ~/.cache/ccache
        key: ccache-${{ github.job }}-${{ github.sha }}
        restore-keys: ccache-${{ github.job }}-
