# docs/testing.md describes these targets. ARGS goes to the program that a target runs.

CARGO ?= cargo
HARNESS = $(CARGO) run --release --locked --quiet -p freshet-tests --
RUFF = RUFF_NO_CACHE=true tests/clients/.venv/bin/ruff

.PHONY: build run console dist test lint applications corpus bench dbsp soak setup setup-build
.NOTPARALLEL:

build: setup-build
	$(CARGO) build --release --locked

run: setup-build
	$(CARGO) run --release --locked -- serve $(ARGS)

console: setup
	scripts/console build

example-%: build
	python3 examples/run.py $*

dist:
	scripts/dist

# The end-to-end tests run the server's binary, which `cargo test` alone does not build.
test: setup
	$(CARGO) build --workspace --all-targets --locked
	$(CARGO) test --workspace --locked --no-fail-fast $(ARGS)

lint: setup
	$(CARGO) fmt --all --check
	rustfmt --check --edition 2024 tests/peers/dbsp/src/main.rs
	$(CARGO) clippy --workspace --all-targets --locked -- -D warnings
	$(RUFF) format --check --config tests/clients/ruff.toml
	$(RUFF) check --config tests/clients/ruff.toml
	tests/clients/.venv/bin/mypy --strict --cache-dir /dev/null examples
	cd tests/clients && node_modules/.bin/eslint --max-warnings 0
	scripts/console check
	cd tests/clients && rubocop --cache false --config rubocop.yml ruby

applications: setup build
	FRESHET_BIN=$${CARGO_TARGET_DIR:-target}/release/freshet $(CARGO) test --workspace --locked --test e2e -- \
		--include-ignored --nocapture applications:: clients::

corpus: setup build
	$(HARNESS) corpus $(ARGS)

bench: setup build
	$(CARGO) build --release --locked -p freshet-peers
	$(HARNESS) bench $(ARGS)

dbsp:
	$(CARGO) build --release --locked --manifest-path tests/peers/dbsp/Cargo.toml \
		--target-dir $${CARGO_TARGET_DIR:-target}

# The longest come first, so that both halves end together.
SUITES = 'queries --queries 100000' crash constraints steady churn fuzz \
	'queries --family recursive --queries 5000' histories 'migrations --steps 20000' \
	'queries --spilling --queries 20000' 'crash --spilling --rounds 300' \
	'queries --segments --queries 20000' 'indexes --schemas 500' 'functions --calls 200' debian tpch

# Two at a time, and a suite that fails keeps no other from running.
soak: setup build
	$(CARGO) build --release --locked -p freshet-faults
	FRESHET_MUTATIONS=1000 $(CARGO) test --locked -p freshet-ddl mutated
	FRESHET_BIN=$${CARGO_TARGET_DIR:-target}/release/freshet \
		$(CARGO) test --workspace --locked --test e2e limits::
	printf '%s\n' $(SUITES) | xargs -P 2 -L 1 $(HARNESS)

setup:
	@scripts/setup test

setup-build:
	@scripts/setup build
