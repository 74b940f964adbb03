#!/usr/bin/env bash
# Fails, saying why, on a machine that cannot run real guests, or kind nodes made of their system.
set -euo pipefail

# This comes before anything is written, since the cache may be root's.
if [ "$(id -u)" != 0 ]; then
  echo "error: real guests and kind nodes are system containers, which need root; run this as root, or use make test" >&2
  exit 1
fi
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/../lib.sh"

for program in unshare nsenter setpriv pivot_root; do need "$program" "(util-linux) to run real guests"; done
need ip "(iproute2) to connect real guests"
unshare --mount --net --pid --cgroup --fork true ||
  die "real guests need new namespaces, which are refused here; in a container, make it privileged"
