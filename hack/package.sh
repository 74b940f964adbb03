#!/usr/bin/env bash
# Adds to the release in dist what is built for this machine's architecture: the archive of berth, the manager's image,
# and the checksums of all.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

dist=$root/dist
programs=${CARGO_TARGET_DIR:-$root/target}/dist
image=${IMAGE:-localhost/berth-manager:$berth_version}
platform=linux-$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')

pack_command_line() {
  local name=berth-$berth_version-$platform
  local files=$cache/package/$name
  rm -rf "$files"
  mkdir -p "$files/completions"
  cp "$programs/berth" "$root/LICENSE" "$root/examples/fleet.yaml" "$files"
  "$files/berth" completions bash >"$files/completions/berth.bash"
  "$files/berth" completions zsh >"$files/completions/_berth"
  "$files/berth" completions fish >"$files/completions/berth.fish"
  tar --create --gzip --owner 0 --group 0 --sort name --file "$dist/$name.tar.gz" --directory "${files%/*}" "$name"
}

pack_image() {
  local archive=$dist/berth-manager-$berth_version-$platform.tar
  find_engine
  build_image "$image"
  rm -f "$archive"
  "$ENGINE" save --output "$archive" "$image"
}

install -D --target-directory "$dist/bin" "$programs/berth" "$programs/berth-manager"
pack_command_line
pack_image
cd "$dist"
sha256sum berth-*"$berth_version"-* "infrastructure-berth/$berth_version"/* >SHA256SUMS
say "Wrote the archives and SHA256SUMS to $dist"
