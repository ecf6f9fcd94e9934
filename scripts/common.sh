# shellcheck shell=bash
# What the scripts share. Sourcing it moves to the repository's root.
#
# ACC_BUILD_DIR   the build folder; build by default
# ACC_CMAKE_ARGS  more words for CMake's configure step

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

build_dir=$(realpath -m "${ACC_BUILD_DIR:-build}")

heading() {
  printf '\n== %s\n' "$*" >&2
}

install_packages() {
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get --yes --quiet)
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>&1) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  heading "Installing ${missing[*]}"
  ((EUID == 0)) || apt=(sudo "${apt[@]}")
  # One unreachable source fails the update, though the packages may come from another.
  "${apt[@]}" update || echo "warning: some package lists could not be updated" >&2
  "${apt[@]}" install --no-install-recommends "${missing[@]}"
}

# Creates .venv, and brings it up to date whenever requirements.txt changes.
install_python_environment() {
  cmp --silent requirements.txt .venv/requirements.txt && return
  heading "Installing the Python environment"
  if [[ ! -x .venv/bin/python ]]; then
    if command -v micromamba >/dev/null; then
      # PyPI's PyTorch brings gigabytes of CUDA libraries along; this one does not.
      micromamba create --quiet --yes --prefix "$PWD/.venv" --channel conda-forge \
        python=3.12 pytorch-cpu=2.10 'torchvision=0.25=cpu*' numpy=2.5.4 pip
    else
      install_packages python3-venv
      python3 -m venv .venv
    fi
  fi
  .venv/bin/python -m pip install --quiet --root-user-action ignore --requirement requirements.txt
  local packages
  packages=$(.venv/bin/python -c "import sysconfig; print(sysconfig.get_path('purelib'))")
  echo "$PWD/python" >"$packages/acc.pth" # For `import acc`.
  cp requirements.txt .venv/requirements.txt
}

# Creates .venv-newest. PyPI's newer builds take gigabytes, so conda-forge's newest serves if it can.
install_newest_environment() {
  cmp --silent requirements-newest.txt .venv-newest/requirements.txt && return
  heading "Installing the newest PyTorch"
  if [[ ! -x .venv-newest/bin/python ]]; then
    if command -v micromamba >/dev/null; then
      micromamba create --quiet --yes --prefix "$PWD/.venv-newest" --channel conda-forge \
        python=3.13 pytorch-cpu=2.14 pip
    else
      python3 -m venv .venv-newest
    fi
  fi
  .venv-newest/bin/python -m pip install --quiet --root-user-action ignore torch \
    --requirement requirements-newest.txt
  cp requirements-newest.txt .venv-newest/requirements.txt
}

# Debian 12 fixes the version of each.
install_build_packages() {
  install_packages ca-certificates ccache clang-22 cmake libcereal-dev libcurl4-openssl-dev \
    libdeflate-dev libdnnl-dev libedit-dev libgloo-dev libgtest-dev libminizip-dev libmlir-22-dev \
    libprotobuf-dev libyaml-cpp-dev libzstd-dev lld-22 llvm-22-dev llvm-22-tools mlir-22-tools \
    ninja-build nlohmann-json3-dev protobuf-compiler python3-dev python3-pip zlib1g-dev
}

# Builds the named targets.
build() {
  install_build_packages
  heading "Building"
  local arguments
  read -ra arguments <<<"${ACC_CMAKE_ARGS:-}"
  [[ -e $build_dir/CMakeCache.txt ]] || arguments+=(-G Ninja)
  cmake -S . -B "$build_dir" "${arguments[@]}"
  cmake --build "$build_dir" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@"
}

failed_checks=()

# check NAME COMMAND...: a failure is remembered for `summarize`, so that one run shows them all.
check() {
  heading "$1"
  "${@:2}" || failed_checks+=("$1")
}

summarize() {
  if ((${#failed_checks[@]})); then
    heading "Failed:"
    printf '   %s\n' "${failed_checks[@]}" >&2
    return 1
  fi
  heading "All passed"
}
