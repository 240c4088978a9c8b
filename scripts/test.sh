#!/usr/bin/env bash
# Sets up, then runs lit, GoogleTest and pytest on every device present.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
source scripts/common.sh

scripts/setup.sh

step "lit"
cmake --build --preset default --target check-attn

step "GoogleTest"
ctest --preset default --parallel "$(nproc)" --exclude-regex '^lit$' --progress

step "pytest"
.venv/bin/python -m pytest --quiet --numprocesses auto --maxprocesses 8 --dist worksteal
