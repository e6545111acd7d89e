# shellcheck shell=bash
# Sourced by the other scripts. Enters the checkout and puts the pinned Python environment first on PATH.

# Relative paths are the caller's, so they are resolved before leaving the caller's folder.
for variable in LOGWEIR_TOOLS LOGWEIR_BIN CARGO_TARGET_DIR; do
  case "${!variable:-/}" in
    /*) ;;
    *) export "$variable=$PWD/${!variable}" ;;
  esac
done
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
export LOGWEIR_TOOLS="${LOGWEIR_TOOLS:-$PWD/.tools}"

fail() {
  echo "error: $*" >&2
  exit 1
}

have() {
  command -v "$1" >/dev/null
}

require_rust() {
  have cargo || fail "cargo is missing: install Rust from https://rustup.rs"
  have cc || fail "a C compiler is missing: run 'sudo apt-get install build-essential', or your system's equivalent"
}

# Builds the `debug` or `release` binary, unless LOGWEIR_BIN names the one to use.
build() {
  [ -z "${LOGWEIR_BIN:-}" ] || return 0
  require_rust
  export LOGWEIR_BIN="${CARGO_TARGET_DIR:-$PWD/target}/$1/logweir"
  [ -e "$LOGWEIR_BIN" ] || echo "Building logweir. The first build takes a few minutes." >&2
  cargo build --locked --package logweir --profile "${1/debug/dev}"
}

create_python_environment() {
  local candidate
  for candidate in python3 python3.13 python3.12 python3.11; do
    if "$candidate" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
      "$candidate" -m venv --clear "$1"
      return
    fi
  done
  for candidate in micromamba mamba conda; do
    if have "$candidate"; then
      rm -rf "$1"
      "$candidate" create --yes --quiet --prefix "$1" --override-channels --channel conda-forge python=3.11 pip >&2
      return
    fi
  done
  fail "Python 3.11 or later is missing: run 'sudo apt-get install python3 python3-venv', or install micromamba"
}

venv="$LOGWEIR_TOOLS/venv"
if ! [ -x "$venv/bin/python" ] || ! cmp -s compat-tests/requirements.txt "$venv/requirements.txt"; then
  echo "Installing Python packages into $venv" >&2
  "$venv/bin/python" -m pip --version >/dev/null 2>&1 || create_python_environment "$venv"
  "$venv/bin/python" -m pip install --quiet --disable-pip-version-check --requirement compat-tests/requirements.txt >&2
  cp compat-tests/requirements.txt "$venv/requirements.txt"
fi
export PATH="$venv/bin:$PATH" PYTHONPATH="$PWD/compat-tests"
