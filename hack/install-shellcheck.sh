#!/usr/bin/env bash
# Links shellcheck into the cache's bin folder: the one on PATH, else conda-forge's.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

[ -x "$cache/bin/shellcheck" ] && exit
if have shellcheck; then
  ln -sf "$(command -v shellcheck)" "$cache/bin/shellcheck"
else
  conda_install "$cache/shellcheck" shellcheck=0.11.0 || die "shellcheck is not on PATH; install it, or micromamba"
  ln -sf "$cache/shellcheck/bin/shellcheck" "$cache/bin/shellcheck"
fi
