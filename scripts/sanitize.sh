#!/usr/bin/env bash
# Runs the runtime's and the emulator's tests, and each fuzzer briefly, under
# ASan and UBSan, and the threading test under TSan. None of them builds MLIR code.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
source scripts/common.sh

install_debian_packages "${build_packages[@]}" libclang-rt-22-dev

step "ASan and UBSan"
cmake --preset asan --log-level=WARNING >/dev/null
cmake --build build-asan --parallel "$(nproc)"
ctest --test-dir build-asan --parallel "$(nproc)" --output-on-failure --no-tests=error --progress

step "TSan"
cmake --preset tsan --log-level=WARNING >/dev/null
cmake --build build-tsan --parallel "$(nproc)" --target attn_threads_tests
ctest --test-dir build-tsan --tests-regex '^threads$' --output-on-failure --no-tests=error
