#!/usr/bin/env bash
# Builds Cluster API's controllers and clusterctl at the version pinned in tools/go.mod,
# and copies their manifests into the cache.
set -euo pipefail
# shellcheck source=hack/lib.sh
source "$(dirname "$0")/lib.sh"

module=sigs.k8s.io/cluster-api
wanted=$(cat "$root/hack/tools/go.mod" "$root/hack/tools/go.sum" "$0" | cksum)
is_installed cluster-api "$wanted" && exit
need go "(1.25 or newer) to build Cluster API's controllers"

build=$cache/cluster-api-build
rm -rf "$build" "$cache/cluster-api"
mkdir -p "$build"
cp "$root/hack/tools/go.mod" "$root/hack/tools/go.sum" "$build"
cd "$build"

say "Downloading Cluster API"
go mod vendor

# The controllers serve webhooks on every interface and have no flag to change that.
# The lab must stay off the network, so this one address is replaced.
server=vendor/sigs.k8s.io/controller-runtime/pkg/webhook/server.go
sed -i.orig 's/net.JoinHostPort(s.Options.Host,/net.JoinHostPort("127.0.0.1",/' "$server"
if cmp -s "$server" "$server.orig"; then
  die "cannot confine webhooks to loopback: $server has changed; update $0"
fi

version=$(go list -m -f '{{.Version}}' "$module")
# compile NAME PACKAGE
compile() {
  say "Building $1 $version"
  CGO_ENABLED=0 go build -trimpath -ldflags "-s -w -X $module/version.gitVersion=$version" -o "$cache/bin/$1" "$2"
}
say "The first build takes several minutes"
compile capi-core "$module"
compile capi-bootstrap "$module/bootstrap/kubeadm"
compile capi-control-plane "$module/controlplane/kubeadm"
compile clusterctl "$module/cmd/clusterctl"

source_dir=$(go list -mod=mod -m -f '{{.Dir}}' "$module")
for part in core:. bootstrap:bootstrap/kubeadm control-plane:controlplane/kubeadm; do
  mkdir -p "$cache/cluster-api/${part%%:*}"
  cp -R "$source_dir/${part#*:}/config/." "$cache/cluster-api/${part%%:*}"
  chmod -R u+w "$cache/cluster-api"
done
rm -rf "$build"
mark_installed cluster-api "$wanted"
