BERTH_CACHE ?= $(CURDIR)/.cache
CARGO_TARGET_DIR ?= $(CURDIR)/target
LAB_DIR ?= $(BERTH_CACHE)/lab
export BERTH_CACHE CARGO_TARGET_DIR KUBE_BIN_DIR KUBEVIRT_CRDS LAB_KUBEVIRT LAB_MANAGER_ARGS REFERENCE_DIR
export FAULTS IMAGE VM_OPERATOR_CRDS

LAB := $(CARGO_TARGET_DIR)/release/berth-lab
# Tests named reference_* compare Berth and the lab with data captured from the real systems, which is not in this repository.
LAB_TESTS := --ignored --test-threads=6 $(if $(REFERENCE_DIR),,--skip reference_)

.NOTPARALLEL:
.PHONY: help demo test unit-test lab-test attach-test faults bench e2e-attach e2e-kind lint lab release generate build tools

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: tools build ## Create a cluster in the lab, show where it runs, and upgrade one pool
	@exec "$(LAB)" demo "$(BERTH_CACHE)/demo"

test: unit-test lab-test attach-test ## Run the unit tests and the lab's scenarios

unit-test: ## Run the tests that need only Rust
	cargo test --workspace --locked

lab-test: LAB_MANAGER_ARGS = --zone-damping=5s --migration-timeout=10s --guest-drain-timeout=15s
lab-test: tools build ## Run the scenarios in a lab; ONLY=name picks some
	cargo test --workspace --locked --no-run
	hack/release.sh "$(BERTH_CACHE)/dist"
	LAB_RELEASE="$(BERTH_CACHE)/dist" "$(LAB)" run "$(BERTH_CACHE)/test" -- \
	  cargo test --workspace --locked --tests --no-fail-fast -- $(LAB_TESTS) --skip anywhere:: $(ONLY)

attach-test: tools build ## Run e2e-attach against a lab, as if that were someone's cluster
	"$(LAB)" run --demo-hosts "$(BERTH_CACHE)/attach" -- hack/e2e-attach.sh

faults: ## Run every fault, of which make test runs a sample
	$(MAKE) lab-test ONLY=faults:: FAULTS=all

bench: tools build ## Measure the manager in the lab; ONLY=word picks the runs that have it in their name
	@exec "$(LAB)" bench "$(BERTH_CACHE)/bench" $(ONLY)

e2e-attach: tools build ## Run the scenarios that need no lab against E2E_KUBECONFIG=file
	hack/e2e-attach.sh "$(E2E_KUBECONFIG)"

e2e-kind: tools build ## Run them on kind with the real KubeVirt; needs Docker
	hack/e2e-kind.sh

release: ## Write a clusterctl repository to dist; takes IMAGE=name
	@hack/install-kubernetes.sh
	@hack/release.sh

lint: ## Run rustfmt, clippy and shellcheck
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	@hack/install-shellcheck.sh
	"$(BERTH_CACHE)/bin/shellcheck" --external-sources .ci/run hack/*.sh
	hack/check-dependencies.sh

lab: tools build ## Run the lab until interrupted; takes LAB_DIR=dir and HOSTS=file
	@exec "$(LAB)" up "$(LAB_DIR)" $(if $(HOSTS),--hosts "$(HOSTS)")

generate: ## Rewrite config/crd, docs/api.md and docs/conditions.md from crates/api
	BERTH_GENERATE=1 cargo test --workspace --test generated

build: ## Build berth, berth-manager and the lab
	@command -v cargo >/dev/null || { echo "error: cargo is not on PATH; install Rust 1.95 or newer" >&2; exit 1; }
	@cargo build --workspace --release --locked

tools: ## Install Kubernetes, etcd and Cluster API into the cache
	@hack/install-kubernetes.sh
	@hack/install-cluster-api.sh
