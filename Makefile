.PHONY: demo test test-clusters test-faults bench lint screenshots

# Flags for the program, as in `make demo ARGS="--listen 127.0.0.1:9000"`.
ARGS ?=
TARGET := $(or $(CARGO_TARGET_DIR),target)
SHELL_SCRIPTS := .ci/run scripts/install-tools
PYTHON_SCRIPTS := scripts/gpu-check tests/identity-provider tests/schemathesis_hooks.py

demo:
	@scripts/install-tools postgresql
	cargo run --locked --release --bin gpuherd -- demo $(ARGS)

test: $(TARGET)/python-tools/ready
	@scripts/install-tools postgresql python3 chromium python3-aiosmtpd prometheus-alertmanager prometheus
	cargo test --locked --workspace $(ARGS)

# The tests that need Slurm's and Kubernetes' own programs.
test-clusters:
	@scripts/install-tools slurm kubernetes
	cargo test --locked --workspace -- --ignored --skip drill:: $(ARGS)

# The fault drill. It mounts a small filesystem, so it needs root or user namespaces.
test-faults:
	@scripts/install-tools postgresql
	cargo test --locked --workspace --test suite -- --ignored --nocapture drill::

bench:
	@scripts/install-tools postgresql
	cargo build --locked --release --workspace
	$(TARGET)/release/bench $(ARGS)

screenshots:
	@scripts/install-tools postgresql chromium
	cargo build --locked --workspace --examples
	$(TARGET)/debug/examples/screenshots

lint: $(TARGET)/python-tools/ready
	@scripts/install-tools shellcheck
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets -- --deny warnings
	shellcheck $(SHELL_SCRIPTS)
	$(TARGET)/python-tools/bin/ruff check $(PYTHON_SCRIPTS)
	$(TARGET)/python-tools/bin/ruff format --check $(PYTHON_SCRIPTS)
	$(TARGET)/python-tools/bin/mypy --strict --scripts-are-modules $(PYTHON_SCRIPTS)

$(TARGET)/python-tools/ready: scripts/python-requirements.txt
	@scripts/install-tools python3-venv
	python3 -m venv $(TARGET)/python-tools
	$(TARGET)/python-tools/bin/pip install --quiet --requirement $<
	touch $@
