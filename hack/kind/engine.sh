#!/usr/bin/env bash
# The first process in the namespaces of isolate.sh: it sets up the engine, and becomes the command given.
set -euo pipefail
# shellcheck source=hack/kind/lib.sh
source "$(dirname "$0")/lib.sh"
# shellcheck source=e2e/guests/kernel.sh
source "$root/e2e/guests/kernel.sh"

state=$work/engine

# The engine's programs appear in /usr, and what it writes to the system's folders stays in memory.
cover_folders() {
  local folder lower
  mkdir "$state/memory"
  mount -t tmpfs tmpfs "$state/memory"
  for folder in usr etc var/lib var/cache; do
    lower=/$folder
    [ ! -d "$cache/kind/engine/$folder" ] || lower=$cache/kind/engine/$folder:$lower
    mkdir -p "$state/memory/$folder"/{upper,work}
    mount -t overlay overlay \
      -o "lowerdir=$lower,upperdir=$state/memory/$folder/upper,workdir=$state/memory/$folder/work" "/$folder"
  done
  mount -t tmpfs tmpfs /run
  # kind mounts this folder into each node.
  mkdir -p /usr/lib/modules
}

# A privileged container gets all that the engine sees of the kernel.
guard_kernel() {
  mount -t proc proc /proc
  guard_proc ""
  mkdir "$state/memory/sys"
  mount_sys "$state/memory"
  umount --recursive --lazy /sys
  mount --move "$state/memory/sys" /sys
  if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
    # A group that holds a process cannot pass its controllers on.
    mkdir /sys/fs/cgroup/engine
    echo $$ >/sys/fs/cgroup/engine/cgroup.procs
    sed 's/[^ ]*/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
  else
    # Without it all nodes share one cgroup v2 group, in which each one's systemd removes the others' units.
    mkdir /sys/fs/cgroup/unified
    mount -t cgroup2 cgroup2 /sys/fs/cgroup/unified
  fi
  mount_dev ""
  ln -s /proc/self/fd /dev/fd
}

# Given no name server, or one on loopback, an engine would choose public ones. Nothing listens at this address.
cut_off() {
  ip link set lo up
  ip address add 172.30.0.53/32 dev lo
  rm -f /etc/resolv.conf
  echo 'nameserver 172.30.0.53' >/etc/resolv.conf
  unset {HTTP,HTTPS,ALL}_PROXY {http,https,all}_proxy DOCKER_HOST DOCKER_CONTEXT CONTAINER_HOST
}

start_podman() {
  export CONTAINERS_CONF=$state/containers.conf CONTAINERS_STORAGE_CONF=$state/storage.conf
  cat >"$CONTAINERS_STORAGE_CONF" <<EOF
[storage]
driver = "overlay"
graphroot = "$state/storage"
runroot = "/run/containers/storage"
EOF
  # podman's own limits may be above the machine's, which it cannot raise.
  cat >"$CONTAINERS_CONF" <<EOF
[containers]
default_ulimits = ["nofile=$(ulimit -Hn):$(ulimit -Hn)", "nproc=$(ulimit -Hu | sed s/unlimited/-1/):$(ulimit -Hu | sed s/unlimited/-1/)"]
log_driver = "k8s-file"
pids_limit = 0
[network]
network_backend = "netavark"
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
image_copy_tmp_dir = "$TMPDIR"
EOF
}

start_docker() {
  export DOCKER_CONFIG=$state/docker
  echo '{}' >"$state/daemon.json"
  setpriv "$harmless" dockerd --config-file "$state/daemon.json" --data-root "$state/storage" \
    --exec-opt native.cgroupdriver=cgroupfs >"$work/dockerd.log" 2>&1 &
  until docker info >/dev/null 2>&1; do
    kill -0 $! 2>/dev/null || die "dockerd has ended; see $work/dockerd.log"
    sleep 0.5
  done
}

cover_folders
guard_kernel
cut_off
export ENGINE=${ENGINE:-podman} TMPDIR=$state/tmp PATH=$PATH:/usr/sbin
export KIND_EXPERIMENTAL_PROVIDER=$ENGINE CARGO_NET_OFFLINE=true
mkdir "$TMPDIR"
case $ENGINE in
  podman) start_podman ;;
  docker) start_docker ;;
esac
# The first process must collect the orphans that an engine leaves.
exec setpriv "$harmless" "$cache/guests/system/usr/bin/catatonit" -- "$@"
