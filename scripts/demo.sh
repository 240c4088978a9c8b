#!/usr/bin/env bash
# Sets up, compiles the examples for GPUs and the CPU, and checks and times each
# on the best device present. The bundles are left in build/demo/.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
source scripts/common.sh

scripts/setup.sh attn-opt attn-compile attn-run attn_python

mkdir -p build/demo
for example in decode partitioned-decode prefill-causal prefill-noncausal softcap-window; do
  step "examples/$example.mlir"
  bundle=build/demo/$example.attn
  # Of each remark, the first line: a schedule, or why it was given up.
  build/bin/attn-compile "examples/$example.mlir" -o "$bundle" \
    --target=sm_90a --target=sm_80 --target=cpu 2>&1 |
    sed -E -e '/^( |func\.func|\^)/d' -e 's/^.*: remark: (trying another)/  \1/' \
      -e 's/^.*: remark: /compiled for /'
  build/bin/attn-run "$bundle" --check --bench
done
