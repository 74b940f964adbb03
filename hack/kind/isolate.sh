#!/usr/bin/env bash
# Runs a command beside a container engine of its own, in namespaces that have no route out. When the command ends, or
# this script is interrupted, every container goes with them.
set -euo pipefail
# shellcheck source=hack/kind/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=e2e/guests/cgroups.sh
source "$root/e2e/guests/cgroups.sh"

mkdir -p "$cache/kind"
exec 8>"$cache/kind/lock"
flock --nonblock 8 || die "kind is running from $cache already; wait for it, or choose another BERTH_CACHE"

clean_up() {
  trap '' TERM INT HUP
  remove_cgroups
  rm -rf "$work/engine"
}
trap clean_up EXIT
trap 'exit 143' TERM INT HUP

rm -rf "$work"
mkdir -p "$work/engine"
make_cgroups "berth-kind-$$"
exec_in_cgroups "$root/hack/kind/engine.sh" "$@" &
wait $!
