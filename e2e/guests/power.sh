#!/usr/bin/env bash
# Runs one guest until it ends, and then removes its cgroups. SIGTERM pulls the plug. The lab sets these:
#   IMAGES    what hack/guests has installed     VERSION   the node image in it
#   DISK      the guest's writable files         LOGS      its /var/log
#   DATA_DISK its /data, if it has one
#   NAME      a name for its cgroups             PID_FILE  gets the id of its systemd
#   BRIDGE, LINK, ADDRESS, MAC, GATEWAY, POD_SUBNET        its network; with an empty ADDRESS, cloud-init sets it up
set -euo pipefail

# Under cgroup v2 a group that holds processes cannot pass controllers on, so the guest's goes beside the lab's.
cgroups=()
if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
  cgroups+=("/sys/fs/cgroup/$NAME")
else
  while IFS=: read -r _ controllers own; do
    controllers=${controllers#name=}
    hierarchy=/sys/fs/cgroup/${controllers:-unified}
    [ ! -d "$hierarchy" ] || cgroups+=("$hierarchy${own%/}/$NAME")
  done </proc/self/cgroup
fi

pull_plug() {
  trap '' TERM INT HUP
  # The link goes first. A VM that is killed closes no connection, and the kernel would close this guest's.
  ip link delete "$LINK" 2>/dev/null || true
  for job in $(jobs -rp); do kill -KILL "$job" || true; done
  for cgroup in "${cgroups[@]}"; do
    for _ in {1..300}; do
      [ -d "$cgroup" ] || break
      find "$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.1
    done
  done
  rm -f "$PID_FILE"
}
trap pull_plug EXIT
trap 'exit 143' TERM INT HUP

for cgroup in "${cgroups[@]}"; do
  mkdir "$cgroup"
  for setting in cpuset.cpus cpuset.mems; do
    [ ! -f "${cgroup%/*}/$setting" ] || [ ! -f "$cgroup/$setting" ] || cat "${cgroup%/*}/$setting" >"$cgroup/$setting"
  done
done

(
  for cgroup in "${cgroups[@]}"; do echo "$BASHPID" >"$cgroup/cgroup.procs"; done
  # boot.sh reaches the lab's network through this descriptor.
  exec setpriv --pdeathsig KILL unshare --mount --pid --uts --ipc --cgroup --net --fork --kill-child \
    "$(dirname "$0")/boot.sh" 9</proc/$$/ns/net
) &
wait $!
