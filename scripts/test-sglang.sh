#!/usr/bin/env bash
# Tests a wheel of attnc with SGLang, in an environment of its own, on CPU
# tensors. Downloads several gigabytes.
set -euo pipefail
wheel=$(realpath "${1:?usage: $0 WHEEL}")
cd "$(dirname "$0")/.."

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH ATTN_BUILD_DIR ATTN_COMPILE
export ATTN_CACHE_DIR=$scratch/kernels CUDA_VISIBLE_DEVICES=

python3 -m venv "$scratch/tools"
"$scratch/tools/bin/pip" install --quiet --disable-pip-version-check uv
"$scratch/tools/bin/uv" venv --quiet --python python3 "$scratch/sglang"
install=("$scratch/tools/bin/uv" pip install --quiet --python "$scratch/sglang")
"${install[@]}" "$wheel" --requirement test/sglang/requirements.txt
# Its other dependencies are kernels for GPUs.
"${install[@]}" --no-deps sglang==1.0.1
# Without the project's configuration, attnc comes from the wheel.
"$scratch/sglang/bin/python" -m pytest --quiet --config-file /dev/null --rootdir . test/sglang
