name: TensorFlow's nightly

# Apart from the rest, as it can fail with no change here.
on:
  schedule:
    - cron: "43 3 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  nightly:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/set-up
      - run: make test-nightly RELEASE_ARCHS=sm_90
