#!/usr/bin/env bash
# Installs what is missing on Debian 12, makes .venv/, and builds into build/.
# Its arguments are the CMake targets to build; by default, all.
set -euo pipefail
cd "$(dirname "$0")/.."

# shellcheck source=scripts/common.sh
source scripts/common.sh

install_python_packages() {
  if ! .venv/bin/python -m pip --version &>/dev/null; then
    step "Creating .venv"
    python3 -m venv --clear .venv
  fi
  local wanted stamp=.venv/attnc-installed
  wanted=$(pwd && cat pyproject.toml scripts/constraints.txt)
  if [[ ! -f $stamp || $(<$stamp) != "$wanted" ]]; then
    step "Installing attnc and PyTorch into .venv"
    pip_install --editable '.[dev]'
    echo "$wanted" >$stamp
  fi
}

pip_install() {
  .venv/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
    --constraint scripts/constraints.txt "$@"
}

# Looks where attn-compile does.
has_ptxas() {
  local path
  for path in "${ATTN_PTXAS:-}" "$(command -v ptxas)" \
    {"${CUDA_HOME:-/usr/local/cuda}","${CUDA_PATH:-/usr/local/cuda}"}/bin/ptxas \
    .venv/lib/*/site-packages/nvidia/cu13/bin/ptxas; do
    [[ -x $path && $("$path" --version) =~ release\ ([0-9]+)\.([0-9]+) ]] &&
      ((BASH_REMATCH[1] * 100 + BASH_REMATCH[2] >= 1204)) && return
  done
  return 1
}

install_ptxas() {
  has_ptxas && return
  step "Installing ptxas from NVIDIA's wheel, as there is no CUDA toolkit"
  pip_install --no-deps nvidia-cuda-nvcc ||
    echo "warning: there is no ptxas, so bundles will carry PTX only" >&2
}

install_debian_packages "${build_packages[@]}"
install_python_packages
install_ptxas

step "Building"
cmake --preset default --log-level=WARNING >/dev/null
cmake --build --preset default --parallel "$(nproc)" --target "${@:-all}"
