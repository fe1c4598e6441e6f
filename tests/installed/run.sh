#!/bin/sh
# Runs a command beside a copy of the tests, outside the checkout, where Python can import only
# the installed packages.
#
#   tests/installed/run.sh python -m pytest tests/installed
set -eu
checkout=$(cd "$(dirname "$0")/../.." && pwd)
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cd "$checkout"
cp -R tests benchmarks examples docs README.md pyproject.toml "$copy"
cases=$checkout/../shared/conformance/cases
if [ -d "$cases" ]; then
  export TF_ROI_CONFORMANCE_DIR="${TF_ROI_CONFORMANCE_DIR:-$cases}"
fi
export TF_OP_KIT_CACHE_DIR="$copy/cache"
cd "$copy"
"$@"
