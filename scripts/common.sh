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

# Only some tests need these. Without Debian's packages or root, they say what is missing.
install_packages() {
  local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get --yes --quiet)
  if ! command -v apt-get >/dev/null || { ((EUID != 0)) && ! sudo --non-interactive true; }; then
    echo "note: some tests need $*, which cannot be installed from here" >&2
    return
  fi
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

create_environment() {
  scripts/install-packages >/dev/null # It says what to install, if there is no such tool.
  "$(type -P micromamba || type -P mamba || type -P conda)" create --quiet --yes \
    --prefix "$PWD/$1" --channel conda-forge "${@:2}" pip
}

# Creates .venv, and brings it up to date whenever requirements.txt changes.
install_python_environment() {
  cmp --silent requirements.txt .venv/requirements.txt && return
  heading "Installing the Python environment"
  if [[ ! -x .venv/bin/python ]]; then
    # PyPI's PyTorch brings gigabytes of CUDA libraries along; this one does not.
    create_environment .venv python=3.12 pytorch-cpu=2.10 'torchvision=0.25=cpu*' numpy=2.5.4
  fi
  .venv/bin/python -m pip install --quiet --root-user-action ignore --requirement requirements.txt
  local packages
  packages=$(.venv/bin/python -c "import sysconfig; print(sysconfig.get_path('purelib'))")
  echo "$PWD/python" >"$packages/acc.pth" # For `import acc`.
  cp requirements.txt .venv/requirements.txt
}

# Creates .venv-newest. PyPI's newer builds take gigabytes, so conda-forge's newest serves.
install_newest_environment() {
  cmp --silent requirements-newest.txt .venv-newest/requirements.txt && return
  heading "Installing the newest PyTorch"
  if [[ ! -x .venv-newest/bin/python ]]; then
    create_environment .venv-newest python=3.13 pytorch-cpu=2.14
  fi
  .venv-newest/bin/python -m pip install --quiet --root-user-action ignore torch \
    --requirement requirements-newest.txt
  cp requirements-newest.txt .venv-newest/requirements.txt
}

# Gives the emulator NVIDIA's libraries, unless the machine has those that it needs. Follows a build.
use_nvidia_libraries() {
  local folder=$PWD/.venv-emulator
  [[ -e $build_dir/emulator ]] || return 0
  command -v ptxas >/dev/null && LD_PRELOAD=$build_dir/emulator/libcuda.so.1 \
    "$build_dir/bin/acc-runtime-cuda" --libraries 2>&1 | grep --quiet 'cuDNN 9\.19' && return
  if ! cmp --silent requirements-emulator.txt "$folder/requirements.txt"; then
    heading "Installing NVIDIA's libraries (1 GB)"
    .venv/bin/python -m pip install --quiet --root-user-action ignore --no-deps --upgrade \
      --target "$folder" --requirement requirements-emulator.txt
    cp requirements-emulator.txt "$folder/requirements.txt"
  fi
  PATH=$folder/nvidia/cu13/bin:$PATH
  LD_LIBRARY_PATH=$(printf '%s:' "$folder"/nvidia/*/lib)${LD_LIBRARY_PATH:-}
  export LD_LIBRARY_PATH=${LD_LIBRARY_PATH%:}
}

# Puts the compilers and linters on the PATH.
use_toolchain() {
  toolchain=$(scripts/install-packages)
  PATH=$toolchain/build/bin:$PATH
}

# Builds the named targets.
build() (
  use_toolchain
  heading "Building"
  read -ra arguments <<<"${ACC_CMAKE_ARGS:-}"
  # CMake cannot change a folder's compiler.
  grep --quiet --no-messages "^ACC_TOOLCHAIN:PATH=$toolchain$" "$build_dir/CMakeCache.txt" ||
    arguments+=(--fresh)
  cmake -S . -B "$build_dir" -G Ninja "${arguments[@]}"
  cmake --build "$build_dir" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@"
)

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
