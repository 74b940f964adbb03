#!/usr/bin/env bash
# Links the linters into the cache's bin folder: each from PATH, else from conda-forge or the system's packages.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

# link PROGRAM FOLDER INSTALLER PACKAGE: the installer leaves the program in that folder.
link() {
  [ ! -x "$cache/bin/$1" ] || return 0
  if have "$1"; then
    ln -sf "$(command -v "$1")" "$cache/bin/$1"
  else
    "$3" "$cache/$1" "$4" || die "$1 is not on PATH, and its package cannot be had; install it"
    ln -sf "$cache/$1/$2/$1" "$cache/bin/$1"
  fi
}

link shellcheck bin conda_install shellcheck=0.11.0
link actionlint bin conda_install actionlint=1.7.12
# conda-forge's Prometheus comes without it.
link promtool usr/bin unpack_package prometheus
