name: Set up
description: Installs Python and micromamba.

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v5
      with:
        python-version: "3.12"
    - uses: mamba-org/setup-micromamba@v2
