# shellcheck shell=bash
# shellcheck disable=SC2034 # Those who source this file use its variables.
# Sourced by the scripts of make e2e-kind.

# shellcheck source=hack/lib.sh
source "$(dirname "${BASH_SOURCE[0]}")/../lib.sh"

name=berth-e2e
image=localhost/berth-manager:$berth_version
work=$cache/kind/run

export KUBECONFIG=$work/kubeconfig CLUSTERCTL_DISABLE_VERSIONCHECK=true PATH=$cache/bin:$PATH

# create_cluster WORKERS KIND_ARGUMENT...: the workers take turns at three zones.
create_cluster() {
  local zones=(east north west) number
  cp "$root/hack/kind/cluster.yaml" "$work/cluster.yaml"
  for ((number = 0; number < $1; number++)); do
    echo "  - {role: worker, labels: {lab.example.com/real: 'true', topology.kubernetes.io/zone: ${zones[number % 3]}}}"
  done >>"$work/cluster.yaml"

  say "Creating the cluster"
  kind create cluster --name "$name" --config "$work/cluster.yaml" "${@:2}"
  # kind itself waits only for the control plane, and is content though no worker has registered.
  for node in $(kind get nodes --name "$name"); do
    kubectl wait "node/$node" --for create --timeout 5m >/dev/null
    kubectl wait "node/$node" --for condition=Ready --timeout 5m
  done
}

# load IMAGE: one at a time, since podman would save the first of several under all their names.
load() {
  "$ENGINE" save --output "$work/image.tar" "$1" 2>"$work/save.log" || die "$(cat "$work/save.log")"
  kind load image-archive --name "$name" "$work/image.tar"
  rm "$work/image.tar"
}
