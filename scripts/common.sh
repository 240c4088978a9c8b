# shellcheck shell=bash
# What the other scripts share.

# shellcheck disable=SC2034
build_packages=(
  clang-22 cmake flatbuffers-compiler git libflatbuffers-dev libgmock-dev
  libgtest-dev liblld-22-dev libmlir-22-dev libpolly-22-dev libxxhash-dev libzstd-dev lld-22
  llvm-22-dev llvm-22-tools mlir-22-tools ninja-build python3-venv zlib1g-dev
)

step() { printf '\n== %s\n' "$*"; }

# Installs those of its arguments that are missing, as root or through sudo.
install_debian_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "warning: this is not Debian; assuming the equivalents of: $*" >&2
    return
  fi
  local package missing=() as_root=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  step "Installing ${missing[*]}"
  if ((EUID != 0)); then
    if ! command -v sudo >/dev/null; then
      echo "error: there is no sudo; as root, run: apt-get install ${missing[*]}" >&2
      return 1
    fi
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update --quiet
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install --quiet --yes --no-install-recommends "${missing[@]}"
}

# shellcheck disable=SC2034
conda_sysroot=x86_64-conda-linux-gnu/sysroot

# Installs glibc 2.28 as FOLDER/$conda_sysroot, and the packages that follow.
install_old_system() {
  if ! command -v micromamba >/dev/null; then
    echo "error: this needs micromamba, to fetch glibc 2.28 from conda-forge" >&2
    return 1
  fi
  step "Fetching glibc 2.28"
  CONDA_OVERRIDE_GLIBC=2.28 micromamba create --quiet --yes --prefix "$1" \
    --override-channels --channel conda-forge sysroot_linux-64=2.28 "${@:2}"
}
