#!/usr/bin/env bash
# Installs or builds the parts named, in order. Each that has work to do says so, with its number.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

# build WHAT CARGO_ARGUMENT...
build() {
  need cargo "(Rust 1.95 or newer) to build Berth"
  step "Building $1"
  cargo build --manifest-path "$root/Cargo.toml" --locked "${@:2}"
}

number=0
for part in "$@"; do
  number=$((number + 1))
  export BERTH_STEP=$number/$#
  case $part in
    kubernetes) "$root/hack/install-kubernetes.sh" ;;
    capi-* | clusterctl) "$root/hack/install-cluster-api.sh" "$part" ;;
    guest-etcd | guest-system | guest-kubernetes) "$root/hack/guests/install-${part#guest-}.sh" ;;
    kind | engine) "$root/hack/kind/install-$part.sh" ;;
    previous) "$root/hack/install-previous.sh" ;;
    previous-manager) "$root/hack/install-previous.sh" manager ;;
    berth) build "Berth and the lab" --workspace --release ;;
    tests) build "the tests" --workspace --release --tests ;;
    scenarios) build "the scenarios" --workspace --release --test scenarios ;;
    dist) build "Berth, fully optimised" --package berth --package berth-manager --profile dist ;;
    *) die "there is no part named $part" ;;
  esac
done
