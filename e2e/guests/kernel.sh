# shellcheck shell=bash
# Keeps a system that shares the machine's kernel from changing it. This guards against accidents and is no sandbox.
# ROOT is the folder that will be that system's /, and is empty if it is so already.

# For setpriv: no clock, modules, raw I/O, reboot or kernel log.
# shellcheck disable=SC2034 # Those who source this file use it.
harmless=--bounding-set=-sys_time,-sys_module,-sys_rawio,-sys_boot,-syslog,-wake_alarm,-audit_control,-audit_read

# read_only SOURCE TARGET
read_only() { mount --bind -o ro "$1" "$2"; }

# guard_proc ROOT: only the settings of its own network stay writable.
guard_proc() {
  local path
  for path in sys sysrq-trigger irq bus; do
    [ ! -e "$1/proc/$path" ] || read_only "$1/proc/$path" "$1/proc/$path"
  done
  mount --bind "$1/proc/sys/net" "$1/proc/sys/net"
  mount -o remount,bind,rw "$1/proc/sys/net"
}

# pretend ROOT PATH TEXT: makes a file of the kernel's read as the system needs it to.
pretend() {
  echo "$3" >"$1/run/pretended-${2##*/}"
  read_only "$1/run/pretended-${2##*/}" "$1$2"
}

# suit_kubelet ROOT: it would write the first six unless they read so already.
suit_kubelet() {
  pretend "$1" /proc/sys/vm/overcommit_memory 1
  pretend "$1" /proc/sys/vm/panic_on_oom 0
  pretend "$1" /proc/sys/kernel/panic 10
  pretend "$1" /proc/sys/kernel/panic_on_oops 1
  pretend "$1" /proc/sys/kernel/keys/root_maxkeys 1000000
  pretend "$1" /proc/sys/kernel/keys/root_maxbytes 25000000
  pretend "$1" /proc/sys/kernel/random/boot_id "$(cat /proc/sys/kernel/random/uuid)"
  [ ! -e /proc/swaps ] || pretend "$1" /proc/swaps "$(head -n 1 /proc/swaps)"
}

# mount_sys ROOT: a read-only /sys, in which the cgroups start at this namespace's own.
mount_sys() {
  local controllers hierarchy
  mount -t sysfs -o ro sysfs "$1/sys"
  if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
    mount -t cgroup2 cgroup2 "$1/sys/fs/cgroup"
    return
  fi
  mount -t tmpfs -o mode=755 tmpfs "$1/sys/fs/cgroup"
  while IFS=: read -r _ controllers _; do
    hierarchy=/sys/fs/cgroup/${controllers#name=}
    if [ -n "$controllers" ] && [ -d "$hierarchy" ]; then
      mkdir "$1$hierarchy"
      mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$1$hierarchy"
    fi
  done </proc/self/cgroup
}

# mount_dev ROOT: no disk, no hypervisor and no kernel log.
mount_dev() {
  local device name major minor
  mount -t tmpfs -o mode=755 tmpfs "$1/dev"
  for device in null:1:3 kmsg:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 tty:5:0; do
    IFS=: read -r name major minor <<<"$device"
    mknod -m 666 "$1/dev/$name" c "$major" "$minor"
  done
  mkdir "$1/dev/pts" "$1/dev/shm"
  mount -t devpts -o newinstance,ptmxmode=666 devpts "$1/dev/pts"
  ln -s pts/ptmx "$1/dev/ptmx"
}

# mask_units ROOT: these would reach for the machine's devices, modules, entropy and formats, or for a mirror.
mask_units() {
  local unit
  for unit in systemd-{udevd,modules-load,sysctl,binfmt,pstore,random-seed,remount-fs}.service modprobe@.service \
    systemd-journald-audit.socket proc-sys-fs-binfmt_misc.{auto,}mount sys-kernel-{config,debug,tracing}.mount \
    sys-fs-fuse-connections.mount dev-hugepages.mount {networking,nftables,e2scrub_reap}.service getty.target timers.target; do
    ln -sf /dev/null "$1/etc/systemd/system/$unit"
  done
}

# give_pods ROOT SUBNET: in place of a network plugin. Someone else must route the subnet here.
give_pods() {
  echo 1 >/proc/sys/net/ipv4/ip_forward
  mkdir -p "$1/etc/cni/net.d"
  cat >"$1/etc/cni/net.d/10-lab.conflist" <<EOF
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": {
  "type": "host-local", "dataDir": "/run/cni", "subnet": "$2", "routes": [{"dst": "0.0.0.0/0"}]}}]}
EOF
}
