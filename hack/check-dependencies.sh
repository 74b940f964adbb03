#!/usr/bin/env bash
# Two copies of these crates give types that do not fit together, and a second TLS provider makes rustls panic.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

copies() { grep --count "^name = \"$1\"$" "$root/Cargo.lock" || true; }

for crate in jiff k8s-openapi kube rustls schemars; do
  [ "$(copies "$crate")" = 1 ] || die "Cargo.lock must hold exactly one $crate; see cargo tree --duplicates"
done
for crate in aws-lc-rs openssl-sys; do
  [ "$(copies "$crate")" = 0 ] || die "Cargo.lock must not hold $crate; see cargo tree --invert $crate"
done
