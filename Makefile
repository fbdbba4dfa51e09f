# Each target first installs what it lacks. See README.md.

VENV := .venv/bin
FIRST_SEED ?= 1000
SEEDS ?= 2000
FUZZ_SECONDS ?= 300
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard fuzz/fuzz_targets/*.rs)))
# The release that `test-upgrade` and `test-kubernetes` start from.
OLD_COMMIT := e05f42ca3adfc058b4fd913ce55842292f2c07f5
OLD_RELEASE := target/releases/warren-$(shell printf %.7s $(OLD_COMMIT))

QUICK := target/quick/warren

.PHONY: build quick dist image run cluster demo docs test-tools test test-large test-kubernetes test-upgrade clippy lint format soak golden record fuzz bench prepare

build: prepare
	cargo build --locked --release --package warren

quick:
	@echo "[1/3] Fetching what the build needs."
	@scripts/prepare-build.sh
	@echo "[2/3] Compiling, which takes about five minutes on two cores the first time. For full speed, use \`make build\`."
	cargo build --locked --profile quick --package warren
	@echo "[3/3] Built $(QUICK)."

# These three take WARREN_BIN, if it is set, in place of a build.
dist: $(if $(WARREN_BIN),,build)
	scripts/build-archive.sh $(or $(WARREN_BIN),target/release/warren)

image: $(if $(WARREN_BIN),,build)
	scripts/build-image.sh $(or $(WARREN_BIN),target/release/warren) $(IMAGE)

# Like `test-upgrade`, it also takes WARREN_OLD_BIN.
test-kubernetes: $(if $(WARREN_OLD_BIN),,$(OLD_RELEASE)) $(VENV)/.installed
	$(if $(WARREN_BIN),,$(MAKE) build)
	WARREN_OLD_BIN=$(or $(WARREN_OLD_BIN),$(OLD_RELEASE)) tests/kubernetes/run.sh

run: quick
	$(QUICK) serve

cluster: quick
	env WARREN_BIN=$(or $(WARREN_BIN),$(QUICK)) python3 scripts/local_cluster.py

demo: quick $(VENV)/.installed
	env WARREN_BIN=$(or $(WARREN_BIN),$(QUICK)) $(VENV)/python scripts/demo.py

docs:
	scripts/build-docs.sh

test-tools: $(VENV)/.installed
	scripts/debian-packages.sh chromium default-jdk-headless librabbitmq-client-java libslf4j-java iproute2 nftables
	scripts/install-program.sh grpcurl grpcurl
	scripts/install-program.sh seaweedfs weed
	scripts/install-helm.sh
	scripts/install-prometheus.sh
	scripts/install-rabbitmq.sh
	cargo build --locked --manifest-path examples/rust-amqp10/Cargo.toml --target-dir target/rust-amqp10

test: prepare test-tools
	cargo test --locked --workspace
	WARREN_BIN=$(CURDIR)/target/debug/warren $(VENV)/pytest --numprocesses 2 --dist loadfile

test-large: build $(VENV)/.installed
	WARREN_TEST_LARGE=1 $(VENV)/pytest --capture=no tests/python/queue_features/test_at_scale.py \
		tests/python/streams/test_stream_at_scale.py

# WARREN_OLD_BIN and WARREN_BIN, if they are set, take the place of the two builds.
# Both builds write target/release/warren, so the current one comes last.
test-upgrade: $(if $(WARREN_OLD_BIN),,$(OLD_RELEASE)) $(VENV)/.installed
	$(if $(WARREN_BIN),,$(MAKE) build)
	WARREN_OLD_BIN=$(or $(WARREN_OLD_BIN),$(OLD_RELEASE)) $(VENV)/pytest tests/upgrade

$(OLD_RELEASE):
	scripts/build-release.sh $(OLD_COMMIT) $@

clippy: prepare
	cargo clippy --locked --workspace --all-targets -- --deny warnings

lint: clippy $(VENV)/.installed docs
	scripts/check-dependencies.sh
	cargo fmt --all --check
	cargo fmt --manifest-path examples/rust-amqp10/Cargo.toml --check
	$(VENV)/ruff check
	$(VENV)/ruff format --check
	$(VENV)/mypy
	command -v tsc >/dev/null || scripts/debian-packages.sh nodejs node-typescript
	tsc --project crates/warren-http
	scripts/install-helm.sh
	[ ! -x $(VENV)/helm ] || $(VENV)/helm lint --strict helm/warren

format: $(VENV)/.installed
	cargo fmt --all
	cargo fmt --manifest-path examples/rust-amqp10/Cargo.toml
	$(VENV)/ruff format

soak: prepare
	cargo run --locked --profile soak --package warren-sim -- --seed $(FIRST_SEED) --count $(SEEDS) $(if $(GROUPS),--groups)

# Writes the golden bytes of the version that is not yet released.
golden: prepare
	cargo test --locked --package warren-format -- --ignored write_golden

# Run once for each new version, on the commit that releases it. The second step reads what the first has written.
record: prepare
	cargo test --locked --workspace --lib -- --ignored --exact tests::recorded::record
	cargo test --locked --workspace --lib -- --ignored tests::recorded_

bench: build $(VENV)/.installed
	$(VENV)/python scripts/benchmark.py $(SCENARIOS)

# Warren has no unsafe code, so the fuzzer runs without a sanitizer, and so on stable Rust.
fuzz: prepare
	command -v cargo-fuzz >/dev/null || cargo install --locked cargo-fuzz
	for target in $(FUZZ_TARGETS); do \
		mkdir -p fuzz/corpus/$$target && \
		RUSTFLAGS='--cfg tokio_unstable' cargo fuzz run --sanitizer none $$target -- -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

prepare:
	scripts/prepare-build.sh

# pip compiles Proton, which gets TLS only if it finds OpenSSL through pkg-config.
$(VENV)/.installed: tests/python/requirements.txt
	python3 -c 'import ensurepip' 2>/dev/null || scripts/debian-packages.sh python3-venv
	scripts/debian-packages.sh build-essential libssl-dev pkg-config python3-dev
	python3 -m venv .venv
	$(VENV)/pip install --quiet --requirement $<
	touch $@
