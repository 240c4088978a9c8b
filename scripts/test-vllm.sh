#!/usr/bin/env bash
# Tests a wheel of attnc with two releases of vLLM, each in an environment of
# its own, on CPU tensors. Downloads several gigabytes.
set -euo pipefail
wheel=$(realpath "${1:?usage: $0 WHEEL}")
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
source scripts/common.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH ATTN_BUILD_DIR ATTN_COMPILE
export ATTN_CACHE_DIR=$scratch/kernels

# Runs the tests of test/NAME with some packages.
test_with() {
  step "attnc with $2"
  "$scratch/tools/bin/uv" venv --quiet --python python3 "$scratch/$1"
  "$scratch/tools/bin/uv" pip install --quiet --python "$scratch/$1" "$wheel" pytest "${@:2}"
  # Without the project's configuration, attnc comes from the wheel.
  "$scratch/$1/bin/python" -m pytest --quiet --config-file /dev/null --rootdir . "test/$1"
}

python3 -m venv "$scratch/tools"
"$scratch/tools/bin/pip" install --quiet --disable-pip-version-check uv
test_with vllm vllm==0.36.0
test_with vllm-0.7 vllm==0.7.2 'transformers<4.50' setuptools
