#!/usr/bin/env bash
# Installs Debian into the cache, as the file system of real guests. DEBIAN_MIRROR names another mirror.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/../lib.sh"

suite=bookworm
packages=systemd,systemd-sysv,dbus,cloud-init,containerd,runc,containernetworking-plugins,iptables,conntrack,iproute2
# debootstrap cannot tell that cloud-init needs this.
packages+=,python3-cffi-backend
# For the container images, and for the lab's own load balancer.
packages+=,busybox-static,catatonit,nftables

is_installed guest-system "$suite $packages" && exit
step "Installing the guests' Debian"
system=$cache/guests/system
log=$cache/guests/debootstrap.log
mkdir -p "$cache/guests"

# debootstrap is a script, so it runs from the cache and nothing is installed on the machine.
if ! have debootstrap; then
  unpacked=$cache/guests/debootstrap
  unpack_package "$unpacked" debootstrap || die "debootstrap is not on PATH; install it to make the guests' file system"
  export DEBOOTSTRAP_DIR=$unpacked/usr/share/debootstrap PATH=$unpacked/usr/sbin:$PATH
fi

rm -rf "$system" "$cache/guest-system.stamp" "$cache/guest-kubernetes.stamp"
# The namespaces take its mounts and processes with them, however it ends.
unshare --mount --pid --uts --ipc --fork --kill-child --mount-proc \
  debootstrap --variant=minbase --include="$packages" "$suite" "$system" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} >"$log" 2>&1 ||
  die "debootstrap failed: $(tail -n 1 "$log"); see $log"
rm -rf "$system"/var/cache/apt/archives/*.deb "$system"/var/lib/apt/lists/*
mark_installed guest-system "$suite $packages"
