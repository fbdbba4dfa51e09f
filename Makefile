# Each target first installs what it lacks. See README.md.

VENV := .venv/bin
DIST = $(shell target/release/warren --version | tr ' ' -)-linux-$(shell uname -m)
FIRST_SEED ?= 1000
SEEDS ?= 2000
FUZZ_SECONDS ?= 300
FUZZ_TARGETS ?= $(basename $(notdir $(wildcard fuzz/fuzz_targets/*.rs)))
# The release that `test-upgrade` starts from.
OLD_COMMIT := e05f42ca3adfc058b4fd913ce55842292f2c07f5
OLD_RELEASE := target/releases/warren-$(shell printf %.7s $(OLD_COMMIT))

.PHONY: build dist image run cluster demo test-tools test test-large test-kubernetes test-upgrade clippy lint format soak golden record fuzz bench prepare

build: prepare
	cargo build --locked --release --package warren

dist: build
	rm -rf target/dist && mkdir -p target/dist/$(DIST)/completions
	cp -R target/release/warren README.md CHANGELOG.md CONTRIBUTING.md docs proto target/dist/$(DIST)
	for shell in bash zsh fish; do target/release/warren completions $$shell >target/dist/$(DIST)/completions/warren.$$shell; done
	tar --create --gzip --owner 0 --group 0 --directory target/dist --file target/dist/$(DIST).tar.gz $(DIST)
	cd target/dist && sha256sum $(DIST).tar.gz | tee $(DIST).tar.gz.sha256

# These two take WARREN_BIN, if it is set, in place of a build.
image: $(if $(WARREN_BIN),,build)
	scripts/build-image.sh $(or $(WARREN_BIN),target/release/warren) $(IMAGE)

test-kubernetes: $(if $(WARREN_BIN),,build) $(VENV)/.installed
	tests/kubernetes/run.sh

run: build
	target/release/warren serve

cluster: build $(VENV)/.installed
	$(VENV)/python scripts/local_cluster.py

demo: build $(VENV)/.installed
	$(VENV)/python scripts/demo.py

test-tools: $(VENV)/.installed
	scripts/debian-packages.sh chromium default-jdk-headless librabbitmq-client-java libslf4j-java iproute2 nftables
	scripts/install-grpcurl.sh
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

lint: clippy $(VENV)/.installed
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
