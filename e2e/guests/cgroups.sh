# shellcheck shell=bash
# Cgroups for a system that runs in namespaces of its own. Sourced by whoever starts one.

cgroups=()

# make_cgroups NAME: they are below the caller's own, so that whatever limits it limits them.
make_cgroups() {
  local controllers own hierarchy cgroup setting
  # Under cgroup v2 a group that holds processes cannot pass controllers on, so this one goes beside the caller's.
  if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
    cgroups+=("/sys/fs/cgroup/$1")
  else
    while IFS=: read -r _ controllers own; do
      controllers=${controllers#name=}
      hierarchy=/sys/fs/cgroup/${controllers:-unified}
      [ ! -d "$hierarchy" ] || cgroups+=("$hierarchy${own%/}/$1")
    done </proc/self/cgroup
  fi
  for cgroup in "${cgroups[@]}"; do
    mkdir "$cgroup"
    for setting in cpuset.cpus cpuset.mems; do
      [ ! -f "${cgroup%/*}/$setting" ] || [ ! -f "$cgroup/$setting" ] || cat "${cgroup%/*}/$setting" >"$cgroup/$setting"
    done
  done
}

# Becomes the command, as the first process of new namespaces in those cgroups. It ends with the caller's parent.
exec_in_cgroups() {
  local cgroup
  for cgroup in "${cgroups[@]}"; do echo "$BASHPID" >"$cgroup/cgroup.procs"; done
  exec setpriv --pdeathsig KILL unshare --mount --pid --uts --ipc --cgroup --net --fork --kill-child "$@"
}

# Kills the caller's jobs, and removes each cgroup as soon as it is empty.
remove_cgroups() {
  local job cgroup
  for job in $(jobs -rp); do kill -KILL "$job" || true; done
  for cgroup in "${cgroups[@]}"; do
    for _ in {1..300}; do
      [ -d "$cgroup" ] || break
      find "$cgroup" -depth -type d -delete 2>/dev/null || sleep 0.1
    done
  done
}
