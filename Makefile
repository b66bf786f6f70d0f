# The commands for developing Trimtab. .ci/run shows which of them must pass before a change lands.
.PHONY: demo test test-nodes test-oldest test-e2e bench soak fuzz lint manifests check-alerts check-crates check-image check-package check-release check-targets

TARGET := $(or $(CARGO_TARGET_DIR),target)

# Runs Trimtab on a local control plane.
demo:
	@tests/plane/fetch.sh >/dev/null
	cargo build --locked --bin trimtab --example demo
	@$(TARGET)/debug/examples/demo $(TARGET)/debug/trimtab

# Runs the tests. ONLY selects them by name. End-to-end tests mostly wait, so four run at once even on two cores.
# The upgrade tests need the last release, which is built after the tests so that it can reuse their dependencies.
test:
	@tests/plane/fetch.sh >/dev/null
	cargo test --locked --no-run
	@tests/release.sh >/dev/null
	cargo test --locked -- --test-threads 4 $(ONLY)

# Runs the main paths on the oldest Kubernetes and the oldest Helm that the chart is tested with.
MAIN_PATHS := production::chart::it_is_installed platforms:: agent::chart:: budget::basics:: metadata::lifecycle:: node::joining:: \
	placement::tenants:: report::drain:: drain::surging::a_node webhook:: plan::
test-oldest:
	TRIMTAB_KUBERNETES_VERSION=1.30.3 TRIMTAB_HELM_VERSION=3.19.0 $(MAKE) test-e2e ONLY='$(or $(ONLY),$(MAIN_PATHS))'

test-e2e:
	@tests/plane/fetch.sh >/dev/null
	cargo test --locked --test e2e -- --test-threads 4 $(ONLY)

# Runs the chart on two real nodes in QEMU. SHORT=1 leaves out the steps that mostly wait, and puts the debug build in
# the image, which the tests have built anyway.
test-nodes:
	@tests/plane/fetch.sh >/dev/null
	@tests/plane/guests/fetch.sh >/dev/null
	$(if $(SHORT),,cargo build --locked --release)
	cargo test --locked --test e2e --no-run
	TRIMTAB_TEST_SHORT=$(SHORT) $(if $(SHORT),,TRIMTAB_TEST_IMAGE_BINARY=$(TARGET)/release/trimtab) \
		timeout --foreground 1800 cargo test --locked --test e2e -- --ignored --nocapture --test-threads 1 real_nodes::$(or $(ONLY),$(if $(SHORT),chart))

# Runs the benchmarks, or those named in ONLY. The throughput benchmark needs wrk.
bench:
	@tests/plane/fetch.sh >/dev/null
	cargo bench --locked --bench bench -- $(ONLY)

# The soak test makes random writes and causes faults for SECONDS. SEED chooses the sequence.
SEED ?= 1
SECONDS ?= 600
soak:
	@tests/plane/fetch.sh >/dev/null
	TRIMTAB_SOAK_SEED=$(SEED) TRIMTAB_SOAK_SECONDS=$(SECONDS) cargo test --locked --test e2e -- --ignored --nocapture soak::

# Runs the fuzz tests with TIMES as many cases as `make test` does. SEED chooses the cases.
TIMES ?= 50
fuzz:
	TRIMTAB_FUZZ_SEED=$(SEED) TRIMTAB_FUZZ_TIMES=$(TIMES) cargo test --locked --lib -- fuzz

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings

# Regenerates the chart's CRDs and the plain manifests. A test fails when they are stale.
manifests:
	cargo build --locked
	deploy/generate.sh $(TARGET)/debug/trimtab "$$(tests/plane/fetch.sh)/helm"

check-alerts:
	promtool=$$(tests/tools.sh promtool) && "$$promtool" test rules tests/alerts.yaml

# Checks the dependencies' licences, and that no crate is used in two versions unless deny.toml allows it.
check-crates:
	deny=$$(tests/tools.sh cargo-deny) && "$$deny" --locked check --deny warnings licenses bans

check-image:
	tests/image.sh

check-package:
	tests/package.sh

# Runs the slow checks that CI leaves out.
check-release: check-package check-image test-nodes

# Type-checks the binary for macOS and for arm64 Linux.
check-targets:
	tests/targets.sh
