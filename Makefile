.PHONY: demo deb test test-newest-postgres test-clusters test-connectors test-faults test-kernels test-deploy kernels bench bench-peers format lint lint-text clippy screenshots release-snapshot fuzz

# Flags for the program, as in `make demo ARGS="--listen 127.0.0.1:9000"`.
ARGS ?=
TARGET := $(or $(CARGO_TARGET_DIR),target)
# `cargo fmt` cannot find them, since build.rs declares their modules.
RULES := server/src/findings/rules/*.rs
SHELL_SCRIPTS := .ci/run scripts/install-tools
PYTHON_SCRIPTS := scripts/gpu-check tests/identity-provider tests/mcp-client tests/generated-client tests/schemathesis_hooks.py
SHELL_SCRIPTS += scripts/build-debs $(wildcard deploy/debian/*.post*)
SHELL_SCRIPTS += tests/deploy/stand-ins/build tests/deploy/stand-ins/postgres-entrypoint
SHELL_SCRIPTS += tests/cuda/mps-control tests/cuda/workload
PYTHON_SCRIPTS += scripts/build-kernels $(wildcard tests/deploy/*.py)

demo:
	@scripts/install-tools postgresql
	cargo run --locked --release --bin gpuherd -- demo $(ARGS)

test: $(TARGET)/python-tools/ready
	@scripts/install-tools postgresql python3 chromium python3-aiosmtpd prometheus-alertmanager promtool prometheus
	cargo test --locked --workspace $(ARGS)

# The same suite on the newest PostgreSQL that conda-forge has.
test-newest-postgres:
	@scripts/install-tools newest-postgresql
	GPUHERD_POSTGRES_BIN=$(abspath $(TARGET))/postgresql/bin $(MAKE) test

# The tests that need Slurm's and Kubernetes' own programs.
test-clusters:
	@scripts/install-tools postgresql slurm kubernetes helm
	cargo test --locked --workspace -- --ignored --skip drill:: --skip connectors:: $(ARGS)

# Each connector beside its real control plane. The last test of each needs user namespaces.
test-connectors:
	@scripts/install-tools postgresql slurm kubernetes helm
	cargo test --locked --workspace --test suite -- --ignored $(or $(ARGS),connectors::)

# The fault drill. It mounts a small filesystem, so it needs root or user namespaces.
test-faults:
	@scripts/install-tools postgresql
	cargo test --locked --workspace --test suite -- --ignored --nocapture drill::

# The probe's PTX is what its source compiles to, and assembles for each architecture.
test-kernels: $(TARGET)/kernel-tools/ready
	$(TARGET)/kernel-tools/bin/python scripts/build-kernels --check

kernels: $(TARGET)/kernel-tools/ready
	$(TARGET)/kernel-tools/bin/python scripts/build-kernels

# The images, the compose file and the packages, on a Docker engine with no registry.
test-deploy:
	@scripts/install-tools python3 debootstrap debhelper compose
	tests/deploy/stand-ins/build
	python3 -m unittest discover --start-directory tests/deploy --verbose $(ARGS)

deb:
	@scripts/install-tools debhelper
	cargo build --locked --release
	scripts/build-debs $(TARGET)/release $(TARGET)/debian

bench:
	@scripts/install-tools postgresql kubernetes
	cargo build --locked --release --workspace
	$(TARGET)/release/bench $(ARGS)

bench-peers:
	@scripts/install-tools prometheus victoria-metrics
	$(MAKE) bench ARGS="--only peers $(ARGS)"

screenshots:
	@scripts/install-tools postgresql chromium
	cargo build --locked --workspace --examples
	$(TARGET)/debug/examples/screenshots

# Each parser in turn, for FUZZ_SECONDS. Safe Rust needs no sanitizer, and so no nightly compiler.
PARSERS ?= $(notdir $(wildcard tests/fuzz/seeds/*))
FUZZ_SECONDS ?= 180
fuzz:
	@command -v cargo-fuzz >/dev/null || cargo install --locked cargo-fuzz
	for parser in $(PARSERS); do \
	  mkdir -p $(TARGET)/corpus/$$parser && PARSER=$$parser cargo fuzz run --fuzz-dir tests/fuzz \
	    --sanitizer none --features libfuzzer parse $(TARGET)/corpus/$$parser tests/fuzz/seeds/$$parser \
	    -- -max_total_time=$(FUZZ_SECONDS) -timeout=10 || exit; \
	done

release-snapshot:
	RECORD_RELEASE=1 $(MAKE) test ARGS="--test suite releases::"

format:
	cargo fmt --all
	rustfmt --edition 2024 $(RULES)

lint: lint-text clippy

clippy:
	cargo clippy --locked --workspace --all-targets -- --deny warnings

# All that needs no build.
lint-text: $(TARGET)/python-tools/ready
	@scripts/install-tools shellcheck
	cargo fmt --all --check
	rustfmt --edition 2024 --check $(RULES)
	shellcheck $(SHELL_SCRIPTS)
	$(TARGET)/python-tools/bin/ruff check $(PYTHON_SCRIPTS)
	$(TARGET)/python-tools/bin/ruff format --check $(PYTHON_SCRIPTS)
	$(TARGET)/python-tools/bin/mypy --strict --scripts-are-modules $(PYTHON_SCRIPTS)

$(TARGET)/%-tools/ready: scripts/%-requirements.txt
	@scripts/install-tools python3-venv
	python3 -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@
