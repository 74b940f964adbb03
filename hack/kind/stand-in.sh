#!/usr/bin/env bash
# Through isolate.sh: creates a kind cluster with WORKERS workers, installs the release with clusterctl, attaches
# KubeVirt's stand-in, and runs the scenarios against the manager's Pod.
set -euo pipefail
# shellcheck source=hack/kind/lib.sh
source "$(dirname "$0")/lib.sh"

export LAB_RELEASE=$work/release
IMAGE=$image "$root/hack/release.sh" "$LAB_RELEASE"
# The earlier release's manifests get this one's program, which spares a second build.
BERTH_CACHE=$cache IMAGE=$image "$cache/previous/0.2.0/hack/release.sh" "$LAB_RELEASE"

"$root/hack/kind/images.sh"
create_cluster "${WORKERS:-0}" --image localhost/kind-node:lab
for each in localhost/capi-{core,bootstrap,control-plane}:lab "$image"; do load "$each"; done

# The stand-in serves its webhooks on loopback, so the rest runs in the API server's own network.
kubectl config set-cluster "kind-$name" --server https://127.0.0.1:6443 >/dev/null
beside_server=(nsenter --net --target "$("$ENGINE" inspect --format '{{.State.Pid}}' "$name-control-plane")")
lab=${CARGO_TARGET_DIR:-$root/target}/release/berth-lab
if ! "${beside_server[@]}" "$lab" attach "$work/lab" "$KUBECONFIG" -- "$root/hack/kind/scenarios.sh"; then
  "${beside_server[@]}" kubectl get pods --all-namespaces --output wide >&2 || true
  kind export logs --name "$name" "$work/logs" >/dev/null 2>&1 || true
  die "the run on kind has failed; the nodes' and Pods' logs are in $work/logs"
fi
