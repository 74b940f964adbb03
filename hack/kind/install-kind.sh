#!/usr/bin/env bash
# Builds kind at the version pinned in tool/go.mod.
set -euo pipefail
# shellcheck source=hack/kind/lib.sh
source "$(dirname "$0")/lib.sh"

wanted=$(cat "$root/hack/kind/tool/go.mod" "$root/hack/kind/tool/go.sum" | cksum)
is_installed kind "$wanted" && exit
need go "(1.25 or newer) to build kind"
step "Building kind"

cd "$root/hack/kind/tool"
go_build "$cache/bin/kind" sigs.k8s.io/kind
mark_installed kind "$wanted"
