#!/usr/bin/env bash
# The first process of a kind node: it guards the machine's kernel, sets up the node and becomes its systemd.
set -euo pipefail
# shellcheck source=e2e/guests/kernel.sh
source /kind/kernel.sh

# The node gets databases of its own, and links to the layers.
share_images() {
  local snapshots=io.containerd.snapshotter.v1.overlayfs shared
  mkdir -p /var/lib/containerd
  cd /kind/containerd
  cp --parents io.containerd.metadata.v1.bolt/meta.db "$snapshots/metadata.db" /var/lib/containerd
  for shared in "$snapshots"/snapshots/* io.containerd.content.v1.content/blobs/sha256/*; do
    mkdir -p "/var/lib/containerd/${shared%/*}"
    ln -s "$PWD/$shared" "/var/lib/containerd/$shared"
  done
  cd /
}

# The node whose address ends in N has the Pods of 10.244.N.0/24.
route_pods() {
  local address other
  read -r _ _ _ address _ < <(ip -4 -oneline address show dev eth0)
  address=${address%/*}
  give_pods "" "10.244.${address##*.}.0/24"
  for other in {2..254}; do
    [ "$other" = "${address##*.}" ] || echo "route add 10.244.$other.0/24 via ${address%.*}.$other"
  done | ip -batch -
  iptables --table nat --append POSTROUTING --source 10.244.0.0/16 ! --destination 10.244.0.0/16 --jump MASQUERADE
}

# A privileged container gets these writable.
guard_proc ""
mount -o remount,bind,ro /sys
suit_kubelet ""
mask_units ""

touch /etc/cloud/cloud-init.disabled
: >/etc/machine-id
rm -f /var/lib/dbus/machine-id
share_images
route_pods

mount --make-rshared /
# kind waits for systemd to tell the console that it has reached Multi-User System.
exec /lib/systemd/systemd --show-status=true --unit=multi-user.target
