#!/usr/bin/env bash
# The slow checks before a release. They test the last commit, outside the
# checkout, and leave its wheel in dist/. The arguments name the checks to run;
# by default, all.
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=scripts/common.sh
source scripts/common.sh

checks=(wheel old git cmake dialect transformers models vllm sglang slow assembled blackwell)
torch_releases=(2.11 2.14)
# generate_batch has updated its cache in three ways. CI tests the latest.
transformers_releases=(5.17 5.23)
swept_release=5.27

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
url="git+file://${PWD// /%20}@$(git rev-parse HEAD)#egg=attnc"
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
  scripts/wheel.sh "$url" "$scratch/wheel"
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
    new_environment "torch-$release" "torch==$release.*" numpy pytest "$scratch"/wheel/*.whl
    run_readme_example "torch-$release"
    ATTN_CACHE_DIR=$scratch/kernels "$scratch/torch-$release/bin/python" -m pytest \
      --quiet --config-file /dev/null --rootdir . --device=cpu test/python/test_sdpa.py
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

# Every program starts through the loader of glibc 2.28, and finds no library of this system.
check_old() {
  build_wheel
  install_old_system "$scratch/old" python=3.11 libstdcxx
  step "The wheel on glibc 2.28"
  local root=$scratch/old/$conda_sysroot package=$scratch/old/lib/python3.11/site-packages/attnc
  local libraries=$root/lib64:$scratch/old/lib:$package/lib program
  "$scratch/tools/bin/uv" pip install --quiet --python "$scratch/old" \
    "torch==${torch_releases[0]}.*" numpy "$scratch"/wheel/*.whl
  mkdir -p "$scratch/on-old/bin"
  for program in "$scratch/old/bin/python" "$package"/bin/*; do
    printf '#!/bin/sh\nexec %s --inhibit-cache --library-path %s %s "$@"\n' \
      "$root/lib64/ld-linux-x86-64.so.2" "$libraries" "$program" |
      install /dev/stdin "$scratch/on-old/bin/${program##*/}"
  done

  local tools=$scratch/on-old/bin
  "$tools/python" -c 'import os; assert os.confstr("CS_GNU_LIBC_VERSION") == "glibc 2.28"'
  ATTN_COMPILE=$tools/attn-compile run_readme_example on-old
  "$tools/attn-opt" examples/decode.mlir --attn-lower-to-nvvm | grep -c nvvm.mma >/dev/null
  "$tools/attn-compile" examples/decode.mlir --target=cpu --target=sm_90a -o "$scratch/old.attn"
  "$tools/attn-run" "$scratch/old.attn" --check --device=cpu
}

check_git() {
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
  "$scratch/git/bin/attn-run" "$scratch/gpu.attn" --inspect >/dev/null
  "$scratch/git/bin/attn-opt" examples/decode.mlir >/dev/null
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

check_dialect() {
  step "The C++ example against an installed dialect, from the checkout"
  scripts/setup.sh
  local prefix=$scratch/dialect project=$scratch/dialect-project
  cmake --install build --prefix "$prefix" >/dev/null
  cp -r examples/dialect "$project"
  cmake -G Ninja -S "$project" -B "$project/build" --log-level=WARNING \
    -DCMAKE_PREFIX_PATH="$prefix"
  cmake --build "$project/build"
  "$project/build/build_decode" "$scratch/built.attn" cpu sm_90a
  "$prefix/bin/attn-run" "$scratch/built.attn" --check --device=cpu
  "$prefix/bin/attn-run" "$scratch/built.attn" --check --device=emulator
  "$(llvm-config-22 --bindir)/mlir-tblgen" -gen-op-decls -o /dev/null -I "$prefix/include" \
    -I "$(llvm-config-22 --includedir)" "$prefix/include/attn/Dialect/Attn/IR/AttnOps.td"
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

check_sglang() {
  build_wheel
  scripts/test-sglang.sh "$scratch"/wheel/*.whl
}

check_slow() {
  step "The sweeps that scripts/test.sh leaves out, in the checkout"
  scripts/setup.sh
  .venv/bin/python -m pytest --quiet --numprocesses auto -m slow
}

# The emulator's tests leave ptxas out, and with it the schedules that replace one that spills.
check_assembled() {
  step "The emulator on the schedules that ptxas accepts, in the checkout"
  scripts/setup.sh
  local find='from attnc._runtime.compiler import find_ptxas; print(find_ptxas())'
  ATTN_PTXAS=$(.venv/bin/python -c "$find") .venv/bin/python -m pytest --quiet \
    --numprocesses auto --device=emulator -m '' test/python
}

check_blackwell() {
  step "sm_100 and sm_120 assemble without spills, and are right in the emulator"
  scripts/setup.sh
  local example bundle=$scratch/blackwell.attn
  for example in examples/*.mlir; do
    build/bin/attn-compile "$example" --target=sm_100 --target=sm_120 -o "$bundle" 2>/dev/null
    build/bin/attn-run "$bundle" --inspect >"$bundle.json"
    grep -q '"registers": [1-9]' "$bundle.json"
    if grep '"spill_bytes": [1-9]' "$bundle.json"; then
      return 1
    fi
  done
  .venv/bin/python -m pytest --quiet --numprocesses auto --device=emulator \
    --target=sm_100 --target=sm_120 -m '' test/python
}

install_debian_packages "${build_packages[@]}"
python3 -m venv "$scratch/tools"
"$scratch/tools/bin/pip" install --quiet --upgrade pip uv
for check in "${@:-${checks[@]}}"; do
  "check_$check"
done
step "Passed"
