# What the scripts share: installing what a Debian or Ubuntu machine lacks, and building.
# shellcheck shell=bash

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

venv=$PWD/.venv
# Keeps JAX from looking for a cloud cluster when it starts.
export TPU_SKIP_MDS_QUERY=1

heading() { printf '\n== %s\n' "$*"; }

die() {
  echo "$*" >&2
  exit 1
}

apt_get() {
  local sudo=()
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "There is no sudo here. As root, run: apt-get $*"
    sudo=(sudo)
  fi
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=600 "$@"
}

update_package_lists() {
  [[ ${lists_updated-} ]] && return
  command -v apt-get >/dev/null || die "This script installs packages with apt. See docs/guide/installing.md for other systems."
  # One unreachable source should not stop an installation that the others can serve.
  apt_get update || true
  lists_updated=yes
}

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}' "$1" 2>/dev/null) == installed ]]; }

is_offered() {
  is_installed "$1" && return
  update_package_lists
  [[ $(apt-cache show "$1" 2>/dev/null) ]]
}

need_packages() {
  local package missing=()
  for package; do
    is_installed "$package" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  heading "Installing ${missing[*]}"
  update_package_lists
  apt_get install --yes --no-install-recommends "${missing[@]}" >/dev/null
}

# JAX 0.10.2 needs Python 3.11, which Ubuntu 22.04 has only beside its default.
create_venv() {
  need_packages ca-certificates python3-venv
  local python=/usr/bin/python3
  if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    need_packages python3.11-venv
    python=/usr/bin/python3.11
  fi
  "$python" -m venv --clear "$venv"
}

# Installs into the scripts' own virtual environment, at the versions in constraints.txt.
need_python_packages() {
  "$venv/bin/pip" --version >/dev/null 2>&1 || create_venv
  heading "Python packages: $*"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --constraint scripts/constraints.txt "$@"
}

# Libraries built on JAX get an environment of their own, so that scripts/test stays quick.
need_python_libraries() {
  venv=$PWD/.venv-libraries
  need_python_packages jax pytest scikit-learn flax optax equinox diffrax numpyro keras \
    huggingface_hub safetensors 'tokenizers>=1'
}

# create_conda_environment FOLDER PACKAGE... takes them from conda-forge. Callers take turns with the package cache.
create_conda_environment() {
  flock "$(command -v micromamba)" micromamba create --quiet --yes --override-channels --channel conda-forge --prefix "$@"
}

# configure FOLDER [CMAKE_ARGUMENT...] also installs the packages that CMake finds missing.
configure() {
  local folder=$1
  shift
  need_packages cmake ninja-build lld
  # Outside CI, a newer compiler's new warning should not stop a first build.
  [[ -f $folder/CMakeCache.txt ]] || set -- -G Ninja "-DTRIVET_WERROR=${CI:-OFF}" "$@"
  local command=(cmake -B "$folder" --log-level=WARNING "$@") list=$folder/missing-packages.txt output
  rm -f "$list"
  output=$("${command[@]}" 2>&1) && return
  [[ -s $list ]] || die "$output"
  # CMake chooses among the LLVM versions that the lists offer, so it is asked again with fresh ones.
  update_package_lists
  "${command[@]}" >/dev/null 2>&1 || true
  # shellcheck disable=SC2046 # the file is a list of words
  need_packages $(<"$list")
  output=$("${command[@]}" 2>&1) || die "$output"
}

# build FOLDER [CMAKE_ARGUMENT...]
build() {
  configure "$@"
  heading "Building in $1"
  cmake --build "$1"
}

# update_build TARGET... builds them in `build`, which another script may be using. So callers take turns, and
# only Ninja configures it again, since that replaces build/python.
update_build() (
  mkdir -p build
  exec 9<build
  flock 9
  [[ -f build/build.ninja ]] || configure build
  cmake --build build --target "$@"
)

# run_c_tests FOLDER [CTEST_ARGUMENT...]
run_c_tests() {
  heading "C tests in $1"
  ctest --test-dir "$1" --output-on-failure --no-tests=error --parallel "$(nproc)" "${@:2}"
}
