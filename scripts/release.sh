#!/usr/bin/env bash
# The slow checks before a release. They test the last commit, outside the
# checkout, and leave its wheel in dist/. The arguments name the checks to run;
# by default, all.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
source scripts/common.sh

checks=(wheel git cmake transformers models vllm assembled)
torch_releases=(2.11 2.14)
# generate_batch has updated its cache in three ways. CI tests the latest.
transformers_releases=(5.17 5.23)
swept_release=5.27

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
url="git+file://${PWD// /%20}@$(git rev-parse HEAD)#egg=attnc"
# pip keeps the wheel that it builds from a commit, so there is only one build.
export PIP_CACHE_DIR=$scratch/pip PIP_DISABLE_PIP_VERSION_CHECK=1
# attnc then comes from the wheel, and `python -m` finds the harness in the checkout.
unset PYTHONPATH ATTN_BUILD_DIR ATTN_COMPILE

# Makes the environment $scratch/NAME with some packages. uv shares the
# gigabytes of torch among environments.
new_environment() {
  "$scratch/tools/bin/uv" venv --quiet --python python3 "$scratch/$1"
  "$scratch/tools/bin/uv" pip install --quiet --python "$scratch/$1" "${@:2}"
}

build_wheel() {
  [[ -d $scratch/wheel ]] && return
  step "Building the wheel"
  "$scratch/tools/bin/pip" wheel --no-deps --wheel-dir "$scratch/wheel" "$url"
  mkdir -p dist
  cp "$scratch"/wheel/*.whl dist/
}

run_readme_example() {
  awk '/^```python/ { inside = 1; next } inside && /^```/ { exit } inside' README.md \
    >"$scratch/example.py"
  grep -q attnc "$scratch/example.py"
  (cd "$scratch" && ATTN_CACHE_DIR=$1-kernels "$1/bin/python" example.py)
}

check_wheel() {
  build_wheel
  local release
  for release in "${torch_releases[@]}"; do
    step "The wheel under torch $release"
    new_environment "torch-$release" "torch==$release.*" numpy "$scratch"/wheel/*.whl
    run_readme_example "torch-$release"
  done

  step "The README's example in strict mode, from its record"
  local tools=$scratch/torch-$release/bin
  "$tools/python" -m attnc info
  ATTN_RECORD=$scratch/record.mlir run_readme_example "torch-$release"
  ATTN_CACHE_DIR=$scratch/torch-$release-kernels "$tools/python" -m attnc cache --clear
  "$tools/attn-compile" "$scratch/record.mlir" --target=cpu --target=sm_80 --target=sm_90a \
    -o "$scratch/record.attn"
  ATTN_BUNDLES=$scratch/record.attn ATTN_STRICT=1 run_readme_example "torch-$release"
}

check_git() {
  build_wheel
  step "An install from a git URL"
  new_environment git "torch==${torch_releases[0]}.*" numpy
  "$scratch/tools/bin/pip" --python "$scratch/git" install --quiet "$url"
  run_readme_example git

  step "The wheel's compiler needs only the C library"
  local needs
  needs=$(ldd "$scratch"/git/lib/*/site-packages/attnc/{bin,lib}/*attn*)
  if grep -E 'LLVM|MLIR|stdc\+\+|torch|cuda|not found' <<<"$needs" | grep -E '=>'; then
    return 1
  fi
  env -i "$scratch/git/bin/attn-compile" examples/decode.mlir --target=sm_90a -o "$scratch/gpu.attn"
}

check_cmake() {
  build_wheel
  step "The C example against an installed runtime"
  cmake --preset default -B "$scratch/runtime" --log-level=WARNING \
    -DATTN_BUILD_COMPILER=OFF -DATTN_BUILD_TESTS=OFF >/dev/null
  cmake --build "$scratch/runtime" --target attn_runtime
  cmake --install "$scratch/runtime" --component runtime --prefix "$scratch/prefix"
  rm -r "$scratch/runtime"

  cp -r examples "$scratch/project"
  cmake -G Ninja -S "$scratch/project" -B "$scratch/project/build" --log-level=WARNING \
    -DCMAKE_C_COMPILER=clang-22 -DCMAKE_PREFIX_PATH="$scratch/prefix"
  cmake --build "$scratch/project/build"
  "$scratch/tools/bin/pip" install --quiet --no-deps "$scratch"/wheel/*.whl
  "$scratch/tools/bin/attn-compile" examples/decode.mlir --target=cpu -o "$scratch/cpu.attn"
  "$scratch/project/build/run_decode" "$scratch/cpu.attn"
}

check_transformers() {
  build_wheel
  local release
  for release in "${transformers_releases[@]}"; do
    step "transformers $release"
    new_environment "transformers-$release" "torch==${torch_releases[0]}.*" \
      "transformers==$release.*" psutil pytest "$scratch"/wheel/*.whl
    ATTN_CACHE_DIR=$scratch/kernels "$scratch/transformers-$release/bin/python" -m pytest \
      --quiet --config-file /dev/null --rootdir . --device=cpu test/python/test_transformers*.py
  done
}

check_models() {
  build_wheel
  step "Every model type of transformers"
  new_environment models "torch==${torch_releases[0]}.*" "transformers==$swept_release.*" \
    pillow psutil pytest scipy "$scratch"/wheel/*.whl
  "$scratch/models/bin/python" -m pytest --quiet --config-file /dev/null --rootdir . test/models
  ATTN_CACHE_DIR=$scratch/kernels "$scratch/models/bin/python" test/transformers/sweep.py
}

check_vllm() {
  build_wheel
  scripts/test-vllm.sh "$scratch"/wheel/*.whl
}

# The emulator's tests leave ptxas out, and with it the schedules that replace one that spills.
check_assembled() {
  step "The emulator on the schedules that ptxas accepts, in the checkout"
  scripts/setup.sh
  local find='from attnc._runtime.compiler import find_ptxas; print(find_ptxas())'
  ATTN_PTXAS=$(.venv/bin/python -c "$find") .venv/bin/python -m pytest --quiet \
    --numprocesses auto --device=emulator test/python
}

install_debian_packages "${build_packages[@]}"
python3 -m venv "$scratch/tools"
"$scratch/tools/bin/pip" install --quiet --upgrade pip uv
for check in "${@:-${checks[@]}}"; do
  "check_$check"
done
step "Passed"
