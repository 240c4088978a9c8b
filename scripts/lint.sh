#!/usr/bin/env bash
# Checks formatting, lints and types, and that docs/reference/ is current.
# Needs the build of scripts/setup.sh. Reports every check that fails.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
source scripts/common.sh

install_debian_packages clang-format-22 clang-tidy-22 libclang-22-dev

failed=()
check() {
  step "$1"
  "${@:2}" || failed+=("$1")
}

has_no_conflict_markers() {
  ! grep -rInE '^(<{7}|>{7}) ' README.md bench cmake docs "${folders[@]}"
}

folders=(examples harness include lib python runtime scripts test tools)
mapfile -t sources < <(find "${folders[@]}" \
  -name '*.c' -o -name '*.cpp' -o -name '*.h' -o -name '*.hpp')

check clang-format clang-format-22 --dry-run --Werror "${sources[@]}"
check clang-tidy .venv/bin/python scripts/tidy.py
check includes .venv/bin/python scripts/includes.py
check "ruff check" .venv/bin/ruff check
check "ruff format" .venv/bin/ruff format --check
check mypy .venv/bin/mypy
check imports .venv/bin/lint-imports --no-cache
check "conflict markers" has_no_conflict_markers
check "the reference" scripts/reference.sh --check

if ((${#failed[@]})); then
  printf 'failed: %s\n' "${failed[@]}" >&2
  exit 1
fi
