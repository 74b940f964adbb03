#!/usr/bin/env bash
# The first process of a guest, in its new namespaces: it builds the guest's world and becomes its systemd.
# power.sh lists the variables.
set -euo pipefail
# shellcheck source=e2e/guests/kernel.sh
source "$(dirname "$0")/kernel.sh"

# /proc is still the machine's.
read -r pid _ </proc/self/stat
root=$DISK/root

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
  guard_proc "$root"
  suit_kubelet "$root"
  mount_sys "$root"
  mount_dev "$root"
  mknod -m 666 "$root/dev/console" c 1 3
  mask_units "$root"
}

# plug NAME MAC LINK BRIDGE
plug() {
  ip link add "$1" address "$2" type veth peer name "$3" netns /proc/self/fd/9
  nsenter --net=/proc/self/fd/9 ip link set "$3" master "$4" up
}

# The interfaces have the names that systemd gives them in a KubeVirt guest.
connect() {
  plug enp1s0 "$MAC" "$LINK" "$BRIDGE"
  [ -z "${SECOND_MAC:-}" ] || plug enp2s0 "$SECOND_MAC" "${LINK}b" "$SECOND_BRIDGE"
  exec 9<&-
  ip link set lo up
  if [ -n "$ADDRESS" ]; then
    ip link set enp1s0 up
    ip address add "$ADDRESS/24" dev enp1s0
    ip route add default via "$GATEWAY"
    echo 'network: {config: disabled}' >"$root/etc/cloud/cloud.cfg.d/91-lab-network.cfg"
  else
    chroot "$root" systemctl --root=/ --quiet enable systemd-networkd
  fi
  rm -f "$root/etc/resolv.conf"
  echo "nameserver $GATEWAY" >"$root/etc/resolv.conf"
  give_pods "$root" "$POD_SUBNET"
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
exec env --ignore-environment --default-signal container=lab /usr/bin/setpriv "$harmless" /lib/systemd/systemd
