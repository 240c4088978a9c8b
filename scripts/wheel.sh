#!/usr/bin/env bash
# Builds a manylinux_2_28 wheel into dist/, or the folder of the second argument.
# The first is what pip builds; by default, this checkout. It links against the
# glibc of $ATTN_SYSROOT, or else that of conda-forge, which needs micromamba.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
source scripts/common.sh

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PIP_DISABLE_PIP_VERSION_CHECK=1 PATH=$scratch/tools/bin:$PATH

install_debian_packages "${build_packages[@]}"
python3 -m venv "$scratch/tools"
pip install --quiet auditwheel patchelf
if [[ -z ${ATTN_SYSROOT:-} ]]; then
  install_old_system "$scratch/old"
  ATTN_SYSROOT=$scratch/old/$conda_sysroot
fi

step "Building the wheel"
# pip's cache does not tell this build from a plain one of the same commit.
CMAKE_ARGS=-DATTN_SYSROOT=$ATTN_SYSROOT \
  pip wheel --no-cache-dir --no-deps --wheel-dir "$scratch/plain" "${1:-.}"
auditwheel repair --plat manylinux_2_28_x86_64 --only-plat --wheel-dir "${2:-dist}" \
  "$scratch"/plain/*.whl
