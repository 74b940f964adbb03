#!/usr/bin/env bash
# Creates a kind cluster of three zones with the real KubeVirt in emulation, installs Berth through clusterctl, and runs
# the scenarios that need no lab. It uses the machine's own engine, and the network. The cluster is deleted afterwards
# unless KEEP_KIND is set.
set -euo pipefail
# shellcheck source=hack/kind/lib.sh
source "$(dirname "$0")/lib.sh"

# A cluster that is kept must not lose its kubeconfig to a run with the stand-in.
work=$cache/kind/real
export KUBECONFIG=$work/kubeconfig

kubevirt_version=v1.9.0
cluster_api_version=$(clusterctl version --output short)

find_engine
export KIND_EXPERIMENTAL_PROVIDER=$ENGINE CLUSTER_TOPOLOGY=true
if kind get clusters | grep --quiet --line-regexp "$name"; then
  die "the kind cluster $name exists; remove it with: $cache/bin/kind delete cluster --name $name"
fi

mkdir -p "$work"
build_image "$image"
IMAGE=$image "$root/hack/release.sh" "$work"

[ -n "${KEEP_KIND:-}" ] || trap 'kind delete cluster --name "$name"' EXIT
create_cluster 3
load "$image"

say "Installing KubeVirt $kubevirt_version"
releases=https://github.com/kubevirt/kubevirt/releases/download/$kubevirt_version
kubectl apply --server-side --filename "$releases/kubevirt-operator.yaml"
kubectl wait --for condition=Established crd/kubevirts.kubevirt.io
kubectl apply --server-side --filename "$releases/kubevirt-cr.yaml"
# KubeVirt 1.9 mounts container disks as image volumes, which Kubernetes serves by default only from 1.35.
kubectl patch --namespace kubevirt kubevirt/kubevirt --type merge --patch \
  '{"spec": {"configuration": {"developerConfiguration": {"useEmulation": true, "disabledFeatureGates": ["ImageVolume"]}}}}'
kubectl wait --namespace kubevirt kubevirt/kubevirt --for condition=Available --timeout 15m

say "Installing Cluster API $cluster_api_version and Berth"
cat >"$work/clusterctl.yaml" <<EOF
providers:
  - name: berth
    type: InfrastructureProvider
    url: $work/infrastructure-berth/$berth_version/infrastructure-components.yaml
EOF
clusterctl init --config "$work/clusterctl.yaml" --wait-providers --infrastructure "berth:$berth_version" \
  --core "cluster-api:$cluster_api_version" --bootstrap "kubeadm:$cluster_api_version" \
  --control-plane "kubeadm:$cluster_api_version"

E2E_IMAGE=quay.io/kubevirt/cirros-container-disk-demo:$kubevirt_version "$root/hack/e2e-attach.sh" "$KUBECONFIG"
