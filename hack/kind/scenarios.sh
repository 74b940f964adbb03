#!/usr/bin/env bash
# Runs the scenarios that suit any cluster, and then those that disturb the manager's Pod.
set -euo pipefail
# shellcheck source=hack/kind/lib.sh
source "$(dirname "$0")/lib.sh"

"$root/hack/e2e-attach.sh" | sed --unbuffered '/^skipped, needs the lab/d'
cd "$root"
cargo test --workspace --release --locked --test scenarios -- --ignored --test-threads=1 on_kind::
