#!/usr/bin/env bash
# Shows that a change leaves the generated code alone.
#
#   scripts/same-code.sh BASE [PATTERN]
#
# Compiles every benchmark row, example and cache operation, and one model, by
# commit BASE and by the working tree, whose build must be current. Names each
# difference in functions, launches and machine code, and then exits with 1.
#
# PATTERN is a regular expression that chooses among names such as
# sm_90a/row/llama8b-4x4k, sm_80/example/decode, cpu/cache/write and cpu/model.
#
#   ATTN_BUILD_DIR       the working tree's build; by default build/
#   ATTN_BASE_BUILD_DIR  a build of BASE; by default one is made
#   ATTN_PTXAS           the assembler; by default the one on PATH
#
# Both builds need the targets attn-compile, attn_runtime and attn_python.
# .cache/same-code/ keeps BASE and all results, so that nothing is compiled or
# assembled twice. Checkouts may link to one such folder; it is safe to delete.
set -euo pipefail
cd "$(dirname "$0")/.."

if (($# < 1 || $# > 2)); then
  echo "usage: $0 BASE [PATTERN]" >&2
  exit 2
fi
commit=$(git rev-parse --verify "$1^{commit}")
export ATTN_PTXAS=${ATTN_PTXAS:-$(command -v ptxas)}
: "${ATTN_PTXAS:?there is no ptxas on PATH}"
export ATTN_RESULTS=$PWD/.cache/same-code
base=$ATTN_RESULTS/$commit
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT

if [[ ! -d $base ]]; then
  mkdir -p "$base"
  git archive "$commit" | tar -xC "$base"
fi
if [[ -z ${ATTN_BASE_BUILD_DIR:-} ]]; then
  cmake -S "$base" --preset default -DATTN_PYTHON="$PWD/.venv/bin/python" >/dev/null
  cmake --build "$base/build" --target attn-compile attn_runtime attn_python
fi
old=$(realpath "${ATTN_BASE_BUILD_DIR:-$base/build}")
new=$(realpath "${ATTN_BUILD_DIR:-build}")

# Each commit's own Python writes its programs. -S hides the installed attnc.
write_programs() {
  PYTHONPATH=$1:$1/python:$(echo .venv/lib/*/site-packages) ATTN_BUILD_DIR=$2 \
    .venv/bin/python -S scripts/same-code/programs.py "$1" >"$3"
}
if [[ ! -f $base/programs.json ]]; then
  write_programs "$base" "$old" "$scratch/programs.json"
  mv "$scratch/programs.json" "$base"
fi
write_programs "$PWD" "$new" "$scratch/programs.json"
.venv/bin/python scripts/same-code/compare.py \
  "$old" "$base/programs.json" "$new" "$scratch/programs.json" "${2:-}"
