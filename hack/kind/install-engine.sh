#!/usr/bin/env bash
# Unpacks podman into the cache, unless the machine has the engine that is wanted. Nothing is installed on the machine.
set -euo pipefail
# shellcheck source=hack/kind/lib.sh
source "$(dirname "$0")/lib.sh"

engine=$cache/kind/engine
packages=(podman netavark aardvark-dns runc iptables)

case ${ENGINE:=podman} in
  docker)
    need dockerd "to run kind with ENGINE=docker"
    exit
    ;;
  podman) ! have podman || exit 0 ;;
  *) die "ENGINE must be podman or docker" ;;
esac
is_installed kind-engine "${packages[*]}" && exit
have apt-get || die "podman is not on PATH; install it, or Docker for ENGINE=docker"
step "Unpacking podman"

rm -rf "$engine"
mkdir -p "$engine"/{etc,usr/{bin,sbin,lib}}
for folder in bin sbin lib; do ln -s "usr/$folder" "$engine/$folder"; done
apt_in "$engine/apt" update >/dev/null 2>&1 || true
apt_in "$engine/apt" install --yes --download-only --no-install-recommends "${packages[@]}"
for package in "$engine"/apt/archives/*.deb; do
  dpkg-deb --fsys-tarfile "$package" | tar --extract --keep-directory-symlink --directory "$engine"
done
# A package's own script would make these links.
if [ -e "$engine/usr/sbin/xtables-nft-multi" ]; then
  for program in ip{,6}tables{,-save,-restore}; do ln -sf xtables-nft-multi "$engine/usr/sbin/$program"; done
fi
rm -r "$engine/apt"
mark_installed kind-engine "${packages[*]}"
