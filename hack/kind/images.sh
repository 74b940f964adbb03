#!/usr/bin/env bash
# Makes every image of a kind cluster from files in the cache, with no registry: the node's from the real guests' system,
# Cluster API's from the lab's programs, and Berth's around the quick build's manager.
set -euo pipefail
# shellcheck source=hack/kind/lib.sh
source "$(dirname "$0")/lib.sh"

guests=$cache/guests
kubernetes_version=v1.34.3
files=$work/engine/image

# import NAME CHANGE...: makes an image of the archive on standard input.
import() {
  local change changes=()
  for change in "${@:2}"; do changes+=(--change "$change"); done
  "$ENGINE" import "${changes[@]}" - "$1" >"$work/import.log" 2>&1 || die "cannot make $1: $(cat "$work/import.log")"
}

fresh_files() {
  rm -rf "$files"
  mkdir -p "$files"
}

node_image() {
  fresh_files
  mkdir -p "$files"/{whole,own/kind/containerd,own/usr/bin}
  cp -R "$root/hack/kind/node/." "$files/own"
  cp "$root/e2e/guests/kernel.sh" "$files/own/kind"
  cp --dereference "$cache/bin/kubectl" "$files/own/usr/bin"
  echo "$kubernetes_version" >"$files/own/kind/version"

  mount -t overlay overlay -o "lowerdir=$files/own:$guests/nodes/$kubernetes_version:$guests/system" "$files/whole"
  # kind copies /var for each node, so the container images lie elsewhere.
  mount --bind -o ro "$guests/containerd" "$files/whole/kind/containerd"
  tar --create --directory "$files/whole" --exclude './dev/*' --exclude ./usr/share/doc --exclude ./usr/share/locale . |
    import localhost/kind-node:lab 'ENTRYPOINT ["/kind/start.sh"]' 'ENV PATH=/usr/sbin:/usr/bin'
  umount --recursive "$files/whole"
}

# provider_image PROVIDER
provider_image() {
  fresh_files
  install -D --target-directory "$files/bin" "$guests/system/bin/busybox"
  install "$cache/bin/capi-$1" "$files/bin/controller"
  install "$root/hack/kind/provider.sh" "$files/manager"
  tar --create --directory "$files" . | import "localhost/capi-$1:lab" 'USER 65532'
}

# Under the name of the Dockerfile's base, the C libraries that the program was linked with, and nothing else.
# base_image PROGRAM NAME
base_image() {
  local library
  fresh_files
  for library in $(ldd "$1" | grep --only-matching '/[^ ]*'); do install -D "$library" "$files$library"; done
  tar --create --directory "$files" . | import "$2"
}

# manager_image PROGRAM
manager_image() {
  local last_stage base
  last_stage=$(tac "$root/Dockerfile" | sed '/^FROM /q' | tac)
  read -r _ base <<<"$last_stage"
  base_image "$1" "$base"

  fresh_files
  install "$1" "$files/berth-manager"
  printf 'FROM scratch AS build\nCOPY berth-manager /\n%s\n' "$last_stage" >"$files/Dockerfile"
  "$ENGINE" build --quiet --network none --tag "$image" "$files" >/dev/null
}

say "Making the images"
node_image
for provider in core bootstrap control-plane; do provider_image "$provider"; done
manager_image "${BERTH_BIN_DIR:-${CARGO_TARGET_DIR:-$root/target}/release}/berth-manager"
rm -rf "$files"
