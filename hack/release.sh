#!/usr/bin/env bash
# Writes a clusterctl repository into the folder given, or dist. IMAGE names the manager's image.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

out=${1:-$root/dist}/infrastructure-berth/$berth_version
image=${IMAGE:-localhost/berth-manager:$berth_version}
rm -rf "$out"
mkdir -p "$out"

# join OUTPUT FILE...
join() {
  local output=$1
  shift
  awk 'FNR == 1 && NR > 1 { print "---" } { print }' "$@" >"$out/$output"
}

# flavor SUFFIX PART...
flavor() {
  local part parts=()
  for part in "${@:2}"; do parts+=("$root/config/templates/parts/$part.yaml"); done
  join "cluster-template$1.yaml" "${parts[@]}"
}

# replace SUFFIX OLD NEW, throughout a flavor. OLD is a sed pattern.
replace() {
  local file=$out/cluster-template$1.yaml text
  text=$(sed "s|$2|$3|" "$file")
  printf '%s\n' "$text" >"$file"
}

"$cache/bin/kubectl" kustomize "$root/config/default" |
  sed "s|image: localhost/berth-manager:.*|image: \${BERTH_MANAGER_IMAGE:=$image}|" >"$out/infrastructure-components.yaml"
cp "$root/config/metadata.yaml" "$root/config/templates/clusterclass-berth.yaml" "$out"
"$cache/bin/kubectl" kustomize --load-restrictor LoadRestrictionsNone "$root/config/templates/kamaji-class" \
  >"$out/clusterclass-berth-kamaji.yaml"

# The Operator reads a release from a ConfigMap, so it needs no address to fetch one from.
{
  cat "$root/config/default/namespace.yaml"
  echo ---
  sed "s/VERSION/$berth_version/" "$root/config/operator/provider.yaml"
  echo "  metadata: |"
  sed 's/^/    /' "$out/metadata.yaml"
  echo "  components: |"
  sed 's/^/    /' "$out/infrastructure-components.yaml"
} >"$out/operator.yaml"

worker_checks=(workers-check one-worker-check)
checks=(control-plane-check "${worker_checks[@]}")
kubeadm=(kubeadm-control-plane kubeadm-workers)
ephemeral=(ephemeral-control-plane ephemeral-workers)

flavor "" cluster "${checks[@]}" "${kubeadm[@]}" local "${ephemeral[@]}"
flavor -persistent-disks cluster "${checks[@]}" "${kubeadm[@]}" local persistent-machines
flavor -external-infrastructure cluster "${checks[@]}" "${kubeadm[@]}" external "${ephemeral[@]}"
flavor -cloud-provider cluster "${checks[@]}" kubeadm-for-cloud-provider local "${ephemeral[@]}" cloud-provider
flavor -vsphere cluster "${checks[@]}" "${kubeadm[@]}" supervisor vsphere-machines
flavor -topology topology one-worker-check

# A hosted control plane has a DataStore in place of the four lines that size its machines.
flavor -kamaji-topology topology one-worker-check
replace -kamaji-topology "{name: berth}" "{name: berth-kamaji}"
sed --in-place "/- name: controlPlane/,+3c\      - {name: dataStore, value: \"\${BERTH_KAMAJI_DATASTORE:=default}\"}" \
  "$out/cluster-template-kamaji-topology.yaml"

flavor -kamaji cluster "${worker_checks[@]}" kamaji kubeadm-workers ephemeral-workers
replace -kamaji KubeadmControlPlane KamajiControlPlane

# Talos's control plane does not act on a health check.
flavor -talos cluster "${worker_checks[@]}" talos local talos-machines
replace -talos "kind: Kubeadm" "kind: Talos"

flavor -k3s cluster "${checks[@]}" k3s local "${ephemeral[@]}"
replace -k3s "kind: Kubeadm" "kind: KThrees"
replace -k3s "{KUBERNETES_VERSION}" "&+\${BERTH_K3S_RELEASE:=k3s1}"

tenant=("$root/config/rbac/kubevirt.yaml" "$root/config/tenant/account.yaml")
join tenant-namespace-only.yaml "${tenant[@]}"
join tenant-with-hosts.yaml "${tenant[@]}" "$root/config/rbac/host-inventory.yaml" "$root/config/tenant/sees-hosts.yaml"
say "Wrote $out"
