# shellcheck shell=bash
# Sourced by the other scripts: the cache's location, the version, progress, conda-forge and Go.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${BERTH_CACHE:-$root/.cache}
mkdir -p "$cache/bin"
berth_version=v$(awk -F '"' '/^version = / { print $2; exit }' "$root/Cargo.toml")
export berth_version

say() { printf '==> %s\n' "$*" >&2; }

# Announces a long piece of work. prepare.sh numbers them.
step() { say "${BERTH_STEP:+[$BERTH_STEP] }$*"; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null 2>&1; }

# need PROGRAM PURPOSE
need() { have "$1" || die "$1 is not on PATH; install it $2"; }

# A stamp records what was installed, so that changing a pin installs again.
is_installed() { [ "$(cat "$cache/$1.stamp" 2>/dev/null)" = "$2" ]; }
mark_installed() { printf '%s' "$2" >"$cache/$1.stamp"; }

conda_client() {
  local client
  for client in micromamba mamba conda; do
    if have "$client"; then
      echo "$client"
      return
    fi
  done
  return 1
}

# conda_install PREFIX PACKAGE...
conda_install() {
  local client prefix=$1
  shift
  client=$(conda_client) || return 1
  rm -rf "$prefix"
  "$client" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "$@" >&2
}

# Go, without its line for each module that it downloads.
quiet_go() { go "$@" 2> >(grep --invert-match '^go: downloading' >&2); }

# go_build OUTPUT PACKAGE [LINKER_FLAGS]
# The tools only serve tests, so they do without inlining and debug data, which are much of the compiler's work.
go_build() {
  CGO_ENABLED=0 GOGC=400 quiet_go build -trimpath -gcflags 'all=-l -dwarf=false' -gcflags 'std=-dwarf=false' \
    -ldflags "-s -w ${3:-}" -o "$1" "$2"
}

# apt_in FOLDER ARGUMENT...: apt-get, with its lists and downloads in that folder.
apt_in() {
  mkdir -p "$1"/{lists,archives}/partial
  apt-get -qq -o "Dir::State::Lists=$1/lists" -o "Dir::Cache=$1" -o APT::Sandbox::User=root -o Debug::NoLocking=true "${@:2}"
}

# unpack_package FOLDER PACKAGE: puts the files of one of the system's packages there, and installs nothing.
unpack_package() {
  have apt-get || return 1
  rm -rf "$1"
  # One unreachable source must not stop the download from another.
  apt_in "$1/apt" update >/dev/null 2>&1 || true
  (cd "$1" && apt_in "$1/apt" download "$2" && dpkg-deb --extract "$2"_*.deb . && rm -r apt)
}

# Sets ENGINE to the container engine that answers, unless it names one already.
find_engine() {
  local engine
  for engine in ${ENGINE:-docker podman}; do
    if "$engine" info >/dev/null 2>&1; then
      export ENGINE=$engine
      return
    fi
  done
  die "no engine answers (tried: ${ENGINE:-docker podman}); start one to build the image"
}

# build_image TAG: from the whole Dockerfile.
build_image() {
  [ "$ENGINE" != docker ] || docker buildx version >/dev/null 2>&1 ||
    die "the Dockerfile needs BuildKit; install Docker's buildx plugin, or use ENGINE=podman"
  say "Building $1"
  DOCKER_BUILDKIT=1 "$ENGINE" build --tag "$1" "$root"
}
