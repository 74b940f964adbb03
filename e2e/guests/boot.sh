#!/usr/bin/env bash
# The first process of a guest, in its new namespaces: it builds the guest's world and becomes its systemd.
# The kernel is the machine's, so its settings are read-only here. This guards against accidents and is no sandbox.
# power.sh lists the variables.
set -euo pipefail

# /proc is still the machine's.
read -r pid _ </proc/self/stat
root=$DISK/root

# read_only SOURCE TARGET
read_only() { mount --bind -o ro "$1" "$2"; }

# pretend PATH TEXT: makes a file of the kernel's read as the guest needs it to.
pretend() {
  echo "$2" >"$root/run/pretended-${1##*/}"
  read_only "$root/run/pretended-${1##*/}" "$root$1"
}

mount_disk() {
  mkdir -p "$root" "$DISK"/{upper,work} "$LOGS/journal"
  mount -t overlay overlay -o "lowerdir=$IMAGES/nodes/$VERSION:$IMAGES/system,upperdir=$DISK/upper,workdir=$DISK/work" "$root"
  mount -t tmpfs tmpfs "$root/run"
  mount --bind "$LOGS" "$root/var/log"

  # containerd's overlays cannot sit on an overlay. Its databases are the guest's own, and the layers are shared.
  local store=$IMAGES/containerd snapshots=io.containerd.snapshotter.v1.overlayfs shared
  if [ ! -d "$DISK/containerd" ]; then
    mkdir "$DISK/containerd" "$DISK/kubelet" "$DISK/etcd"
    (cd "$store" && cp --parents io.containerd.metadata.v1.bolt/meta.db "$snapshots/metadata.db" "$DISK/containerd")
  fi
  for folder in containerd kubelet etcd; do
    mkdir -p "$root/var/lib/$folder"
    mount --bind "$DISK/$folder" "$root/var/lib/$folder"
  done
  for shared in "$store/$snapshots"/snapshots/* "$store/io.containerd.content.v1.content/blobs"; do
    mkdir -p "$root/var/lib/containerd${shared#"$store"}"
    read_only "$shared" "$root/var/lib/containerd${shared#"$store"}"
  done

  if [ -n "${DATA_DISK:-}" ]; then
    mkdir -p "$DATA_DISK" "$root/data"
    mount --bind "$DATA_DISK" "$root/data"
  fi

  # cloud-init reads a drive's files from here too, and not every kernel reads ISO 9660.
  mkdir -p "$root/var/lib/cloud/seed"
  read_only "$DISK/seed" "$root/var/lib/cloud/seed"
  # kubeadm checks the kernel's options.
  [ ! -r "/boot/config-$(uname -r)" ] || cp "/boot/config-$(uname -r)" "$root/boot"
}

mount_kernel() {
  mount -t proc proc "$root/proc"
  for path in sys sysrq-trigger irq bus; do
    [ ! -e "$root/proc/$path" ] || read_only "$root/proc/$path" "$root/proc/$path"
  done
  mount --bind "$root/proc/sys/net" "$root/proc/sys/net"
  mount -o remount,bind,rw "$root/proc/sys/net"
  # The kubelet would write these unless they read so already.
  pretend /proc/sys/vm/overcommit_memory 1
  pretend /proc/sys/vm/panic_on_oom 0
  pretend /proc/sys/kernel/panic 10
  pretend /proc/sys/kernel/panic_on_oops 1
  pretend /proc/sys/kernel/keys/root_maxkeys 1000000
  pretend /proc/sys/kernel/keys/root_maxbytes 25000000
  pretend /proc/sys/kernel/random/boot_id "$(cat /proc/sys/kernel/random/uuid)"
  [ ! -e /proc/swaps ] || pretend /proc/swaps "$(head -n 1 /proc/swaps)"

  mount -t sysfs -o ro sysfs "$root/sys"
  if [ -f /sys/fs/cgroup/cgroup.controllers ]; then
    mount -t cgroup2 cgroup2 "$root/sys/fs/cgroup"
  else
    mount -t tmpfs -o mode=755 tmpfs "$root/sys/fs/cgroup"
    local controllers hierarchy
    while IFS=: read -r _ controllers _; do
      hierarchy=/sys/fs/cgroup/${controllers#name=}
      if [ -n "$controllers" ] && [ -d "$hierarchy" ]; then
        mkdir "$root$hierarchy"
        mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$root$hierarchy"
      fi
    done </proc/self/cgroup
  fi

  # No disk, no hypervisor and no kernel log.
  mount -t tmpfs -o mode=755 tmpfs "$root/dev"
  for device in null:1:3 kmsg:1:3 console:1:3 zero:1:5 full:1:7 random:1:8 urandom:1:9 tty:5:0; do
    IFS=: read -r name major minor <<<"$device"
    mknod -m 666 "$root/dev/$name" c "$major" "$minor"
  done
  mkdir "$root/dev/pts" "$root/dev/shm"
  mount -t devpts -o newinstance,ptmxmode=666 devpts "$root/dev/pts"
  ln -s pts/ptmx "$root/dev/ptmx"

  # These would reach for the machine's devices, modules, entropy and formats, or for a mirror.
  for unit in systemd-{udevd,modules-load,sysctl,binfmt,pstore,random-seed,remount-fs}.service modprobe@.service \
    systemd-journald-audit.socket proc-sys-fs-binfmt_misc.{auto,}mount sys-kernel-{config,debug,tracing}.mount \
    sys-fs-fuse-connections.mount dev-hugepages.mount {networking,nftables,e2scrub_reap}.service getty.target timers.target; do
    ln -sf /dev/null "$root/etc/systemd/system/$unit"
  done
}

connect() {
  ip link add eth0 address "$MAC" type veth peer name "$LINK" netns /proc/self/fd/9
  nsenter --net=/proc/self/fd/9 ip link set "$LINK" master "$BRIDGE" up
  exec 9<&-
  ip link set lo up
  if [ -n "$ADDRESS" ]; then
    ip link set eth0 up
    ip address add "$ADDRESS/24" dev eth0
    ip route add default via "$GATEWAY"
    echo 'network: {config: disabled}' >"$root/etc/cloud/cloud.cfg.d/91-lab-network.cfg"
  else
    chroot "$root" systemctl --root=/ --quiet enable systemd-networkd
  fi
  echo 1 >/proc/sys/net/ipv4/ip_forward
  rm -f "$root/etc/resolv.conf"
  echo "nameserver $GATEWAY" >"$root/etc/resolv.conf"

  # In place of a network plugin that the cluster's owner would install. The lab routes this subnet to the guest.
  mkdir -p "$root/etc/cni/net.d"
  cat >"$root/etc/cni/net.d/10-lab.conflist" <<EOF
{"cniVersion": "0.4.0", "name": "lab", "plugins": [{"type": "ptp", "ipam": {
  "type": "host-local", "dataDir": "/run/cni", "subnet": "$POD_SUBNET", "routes": [{"dst": "0.0.0.0/0"}]}}]}
EOF
}

mount_disk
mount_kernel
connect
if [ ! -e "$DISK/upper/etc/machine-id" ]; then
  : >"$root/etc/machine-id"
  echo localhost >"$root/etc/hostname"
fi
echo "$pid" >"$PID_FILE"

mkdir -p "$root/.machine"
cd "$root"
pivot_root . .machine
hash -r
umount --lazy /.machine
mount --make-rshared /
exec env --ignore-environment --default-signal container=lab /usr/bin/setpriv \
  --bounding-set=-sys_time,-sys_module,-sys_rawio,-sys_boot,-syslog,-wake_alarm,-audit_control,-audit_read \
  /lib/systemd/systemd
