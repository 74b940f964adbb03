#!/usr/bin/env bash
# Puts the files of the release in PREVIOUS into the cache, from this repository's history. With the argument manager,
# it builds that too.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

version=${PREVIOUS:-0.2.0}
case $version in
  0.1.0) commit=a098392 ;;
  0.2.0) commit=2795e1f ;;
  *) die "PREVIOUS must be 0.1.0 or 0.2.0" ;;
esac

previous=$cache/previous/$version
if ! is_installed "previous-$version" "$commit"; then
  git -C "$root" cat-file -e "$commit^{commit}" 2>/dev/null ||
    die "this clone lacks commit $commit, which is $version; run git fetch --unshallow"
  rm -rf "$previous"
  mkdir -p "$previous/bin"
  git -C "$root" archive "$commit" | tar --extract --directory "$previous"
  mark_installed "previous-$version" "$commit"
fi

[ "${1:-}" = manager ] && [ ! -x "$previous/bin/berth-manager" ] || exit 0
step "Building Berth $version"
# It only has to make a few machines, so it is not optimised.
cargo build --manifest-path "$previous/Cargo.toml" --target-dir "$previous/target" --locked --package berth-manager \
  --config profile.dev.opt-level=0
mv "$previous/target/debug/berth-manager" "$previous/bin"
rm -rf "$previous/target"
