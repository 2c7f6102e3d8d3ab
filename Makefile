.PHONY: build install headers test test-interop test-rdma test-asan check-aarch64 loom loom-mutants fuzz soak bench bench-peers

export PREFIX ?= /usr/local
export DESTDIR

build:
	cargo build --locked --release --package nearwire --package nearwire-c --package nearwire-mpi

install: build
	packaging/install

headers:
	cargo run --locked --package nearwire-headers

test: loom
	cargo test --locked --package nearwire --package nearwire-simulated-verbs --package nearwire-fuzz
	cargo test --locked --package nearwire-headers --package nearwire-binding-tests --package nearwire-mpi

# Needs c++, gfortran, cmake and pkg-config, and MPICH 5 under $MPICH_PREFIX.
test-interop:
	cargo test --locked --package nearwire-headers --package nearwire-binding-tests -- --ignored

test-rdma:
	scripts/test-rdma

loom:
	cargo test --locked --release --package nearwire-loom-tests

loom-mutants:
	scripts/loom-mutants

fuzz:
	scripts/fuzz

# SOAK takes further options, such as `--messages 1000000000 --kills 1000`.
soak:
	cargo run --locked --release --package nearwire-soak -- $(SOAK)
	cargo run --locked --release --package nearwire-soak -- --tcp --messages 1000000 --kills 50

test-asan:
	scripts/test-asan

check-aarch64:
	scripts/check-aarch64

# docs/performance.md explains each. Run nothing else meanwhile.
bench: build
	cargo build --locked --release --package nearwire --package nearwire-benches --bins
	target/release/nearwire run -n 2 -- target/release/floor
	target/release/nearwire run -n 2 -- target/release/bindings
	target/release/nearwire run -n 65 --no-bind -- target/release/scale
	target/release/idle
	target/release/nearwire run -n 2 -- target/release/tcp

# PEERS takes options, such as `--runs 3 --docs`.
bench-peers:
	scripts/bench-peers $(PEERS)
	cargo build --locked --release --manifest-path benches/rivals/Cargo.toml --target-dir target/rivals
	target/release/nearwire run -n 2 -- target/rivals/release/loans
	target/rivals/release/ring
