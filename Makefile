.PHONY: demo test bench soak lint manifests check-alerts check-crates check-image check-package

TARGET := $(or $(CARGO_TARGET_DIR),target)

# Trimtab on a local control plane.
demo:
	@tests/plane/fetch.sh >/dev/null
	cargo build --locked --bin trimtab --example demo
	@$(TARGET)/debug/examples/demo $(TARGET)/debug/trimtab

# End-to-end tests mostly wait, so four run at once even on two cores. ONLY picks tests by name.
# The tests are compiled before the release is, so that the release can reuse their dependencies.
test:
	@tests/plane/fetch.sh >/dev/null
	cargo test --locked --no-run
	@tests/release.sh >/dev/null
	cargo test --locked -- --test-threads 4 $(ONLY)

# Needs wrk. ONLY picks benchmarks by name.
bench:
	@tests/plane/fetch.sh >/dev/null
	cargo bench --locked --bench bench -- $(ONLY)

SEED ?= 1
SECONDS ?= 600
soak:
	@tests/plane/fetch.sh >/dev/null
	TRIMTAB_SOAK_SEED=$(SEED) TRIMTAB_SOAK_SECONDS=$(SECONDS) cargo test --locked --test e2e -- --ignored --nocapture soak::

lint:
	cargo fmt --check
	cargo clippy --locked --all-targets -- --deny warnings

# The chart's CRDs and the plain manifests. A test fails when they are stale.
manifests:
	cargo build --locked
	deploy/generate.sh $(TARGET)/debug/trimtab "$$(tests/plane/fetch.sh)/helm"

check-alerts:
	promtool=$$(tests/tools.sh promtool) && "$$promtool" test rules tests/alerts.yaml

# Licences and duplicates.
check-crates:
	deny=$$(tests/tools.sh cargo-deny) && "$$deny" --locked check --deny warnings licenses bans

check-image:
	tests/image.sh

check-package:
	tests/package.sh
