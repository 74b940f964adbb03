#!/usr/bin/env bash
# Runs one guest until it ends, and then removes its cgroups. SIGTERM pulls the plug. The lab sets these:
#   IMAGES    what hack/guests has installed     VERSION   the node image in it
#   DISK      the guest's writable files         LOGS      its /var/log
#   DATA_DISK its /data, if it has one
#   NAME      a name for its cgroups             PID_FILE  gets the id of its systemd
#   BRIDGE, LINK, ADDRESS, MAC, GATEWAY, POD_SUBNET        its network; with an empty ADDRESS, cloud-init sets it up
#   SECOND_BRIDGE, SECOND_MAC                              a second interface, if it has one
set -euo pipefail
# shellcheck source=e2e/guests/cgroups.sh
source "$(dirname "$0")/cgroups.sh"

pull_plug() {
  trap '' TERM INT HUP
  # The link goes first. A VM that is killed closes no connection, and the kernel would close this guest's.
  ip link delete "$LINK" 2>/dev/null || true
  ip link delete "${LINK}b" 2>/dev/null || true
  remove_cgroups
  rm -f "$PID_FILE"
}
trap pull_plug EXIT
trap 'exit 143' TERM INT HUP

make_cgroups "$NAME"
# boot.sh reaches the lab's network through this descriptor.
exec_in_cgroups "$(dirname "$0")/boot.sh" 9</proc/$$/ns/net &
wait $!
