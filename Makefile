BERTH_CACHE ?= $(CURDIR)/.cache
CARGO_TARGET_DIR ?= $(CURDIR)/target
LAB_DIR ?= $(BERTH_CACHE)/lab
LAB_GUESTS ?= simulated
export BERTH_CACHE CARGO_TARGET_DIR KUBE_BIN_DIR KUBEVIRT_CRDS LAB_EXTERNAL LAB_KUBEVIRT LAB_MANAGER_ARGS LAB_SITES REFERENCE_DIR
export CONTROL_PLANES DEBIAN_MIRROR ENGINE FAULTS IMAGE SEED VM_OPERATOR_CRDS WORKERS

LAB := $(CARGO_TARGET_DIR)/release/berth-lab
# Every test shares the programs' build.
TEST := cargo test --workspace --release --locked
# Tests named reference_* compare Berth and the lab with data captured from the real systems, which is not in this repository.
LAB_TESTS := --ignored --test-threads=6 --skip anywhere:: --skip on_kind:: --skip page:: --skip real_guests:: --skip previous_release:: $(if $(REFERENCE_DIR),,--skip reference_)
NOT_LONG = $(addprefix --skip=,$(shell hack/long-scenarios.sh))

# The parts that hack/prepare.sh knows.
SERVERS := kubernetes capi-core capi-bootstrap capi-control-plane
TOOLS := $(SERVERS) clusterctl
GUESTS := guest-etcd guest-system guest-kubernetes
CYCLES := --manifest-path hack/module-cycles/Cargo.toml
OWN_RELEASE := $(BERTH_CACHE)/dist

.NOTPARALLEL:
.PHONY: help demo test test-long unit-test lab-test attach-test page-test screenshot upgrade-test e2e-guests faults bench e2e-attach e2e-kind lint lab release generate build tools

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-12s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: ## Create a cluster in the lab, show where it runs, and upgrade one pool
	@hack/prepare.sh $(SERVERS) berth
	@exec "$(LAB)" demo "$(BERTH_CACHE)/demo"

test: ## Run the unit tests and the lab's scenarios, except the long ones
	@hack/prepare.sh $(TOOLS) berth tests
	@$(MAKE) --no-print-directory unit-test lab-test attach-test

test-long: ## Run the long scenarios; SAMPLE=count runs that many, chosen by SEED or by the commit
	@names=$$(hack/long-scenarios.sh $(SAMPLE)) && $(MAKE) --no-print-directory lab-test ONLY="$$(echo $$names)"

unit-test: ## Run the tests that need only Rust
	$(TEST)

lab-test: LAB_MANAGER_ARGS = --zone-damping=5s --migration-timeout=10s --dead-host-timeout=20s
lab-test: LAB_MANAGER_ARGS += --drs-timeout=15s --zone-retry-interval=20s --probe-timeout=20s
lab-test: ## Run the short scenarios in a lab, or any that ONLY=name picks
	@hack/prepare.sh $(TOOLS) berth tests
	@hack/release.sh "$(OWN_RELEASE)"
	LAB_RELEASE="$(OWN_RELEASE)" "$(LAB)" run "$(BERTH_CACHE)/test" -- $(TEST) --tests --no-fail-fast -- $(LAB_TESTS) $(or $(ONLY),$(NOT_LONG))

attach-test: ## Run e2e-attach against a lab, as if that were someone's cluster
	@hack/prepare.sh $(SERVERS) berth
	"$(LAB)" run --demo-hosts "$(BERTH_CACHE)/attach" -- hack/e2e-attach.sh

page-test: ## Test the page of -o html in Chromium, which this installs for root
	@hack/page/install-chromium.sh
	$(TEST) --test cli -- --ignored page::

screenshot: ## Draw docs/fleet.png again
	@hack/page/install-chromium.sh
	@hack/prepare.sh berth
	hack/page/screenshot.sh

upgrade-test: export PREVIOUS ?= 0.2.0
upgrade-test: ## Upgrade a lab from the release PREVIOUS=0.2.0, and see that no VM restarts
	@hack/prepare.sh $(SERVERS) previous-manager berth scenarios
	LAB_DIR="$(BERTH_CACHE)/upgrade" $(TEST) --test scenarios -- --ignored previous_release::

e2e-guests: LAB_MANAGER_ARGS = --dead-host-timeout=20s
e2e-guests: ## Form, upgrade, repair and delete a cluster of real guests; needs root
	@hack/guests/check.sh
	@hack/prepare.sh $(TOOLS) $(GUESTS) berth scenarios
	@hack/release.sh "$(OWN_RELEASE)"
	@LAB_RELEASE="$(OWN_RELEASE)" exec $(TEST) --test scenarios -- --ignored --nocapture --test-threads=2 real_guests::$(ONLY)

faults: ## Run every fault and tight fleet, of which make test-long runs a sample
	$(MAKE) lab-test ONLY="faults:: tight::" FAULTS=all

bench: ## Measure the manager in the lab; ONLY=word picks the runs that have it in their name
	@hack/prepare.sh $(SERVERS) berth dist
	@BERTH_BIN_DIR="$${BERTH_BIN_DIR:-$(CARGO_TARGET_DIR)/dist}" exec "$(LAB)" bench "$(BERTH_CACHE)/bench" $(ONLY)

e2e-attach: ## Run the scenarios that need no lab against E2E_KUBECONFIG=file
	@hack/prepare.sh kubernetes berth
	hack/e2e-attach.sh "$(E2E_KUBECONFIG)"

e2e-kind: ## Run the image as a Pod on kind, with no registry; needs root, and takes WORKERS=3, ENGINE=docker or KUBEVIRT=real
ifeq ($(KUBEVIRT),real)
	@hack/prepare.sh kubernetes clusterctl kind berth
	hack/kind/real-kubevirt.sh
else
	@hack/guests/check.sh
	@hack/prepare.sh $(TOOLS) $(GUESTS) kind engine previous berth scenarios
	@exec hack/kind/isolate.sh hack/kind/stand-in.sh
endif

release: ## Write the clusterctl repository, the image and the archive of berth to dist; takes IMAGE=name
	@bash -c "source hack/lib.sh && find_engine"
	@hack/prepare.sh kubernetes dist
	@hack/release.sh
	@hack/package.sh

lint: ## Run rustfmt, clippy, shellcheck, actionlint, promtool and the page's linters, and check the imports
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	@hack/install-linters.sh
	"$(BERTH_CACHE)/bin/shellcheck" --external-sources .ci/run $$(find hack e2e -name '*.sh')
	"$(BERTH_CACHE)/bin/actionlint" -shellcheck "$(BERTH_CACHE)/bin/shellcheck"
	hack/check-alerts.sh
	hack/page/lint.sh
	hack/check-dependencies.sh
	cargo fmt $(CYCLES) --check
	cargo clippy $(CYCLES) --all-targets --locked -- -D warnings
	cargo test $(CYCLES) --locked
	cargo run $(CYCLES) --locked -- $(wildcard crates/*/src/lib.rs crates/*/src/main.rs) e2e/src/lib.rs

ifeq ($(LAB_GUESTS),real)
lab: export LAB_RELEASE ?= $(OWN_RELEASE)
endif
lab: ## Run the lab until interrupted; takes LAB_DIR=dir, HOSTS=file, LAB_SITES=names and, for root, LAB_GUESTS=real
ifeq ($(LAB_GUESTS),real)
	@hack/guests/check.sh
	@hack/prepare.sh $(TOOLS) $(GUESTS) berth
	@hack/release.sh "$(OWN_RELEASE)"
else
	@hack/prepare.sh $(TOOLS) berth
endif
	@exec "$(LAB)" up "$(LAB_DIR)" --guests "$(LAB_GUESTS)" $(if $(HOSTS),--hosts "$(HOSTS)")

generate: ## Rewrite config/crd, docs/api.md and docs/conditions.md from crates/api
	BERTH_GENERATE=1 $(TEST) --test generated

build: ## Build berth, berth-manager and the lab
	@hack/prepare.sh berth

tools: ## Install Kubernetes, etcd and Cluster API into the cache
	@hack/prepare.sh $(TOOLS)
