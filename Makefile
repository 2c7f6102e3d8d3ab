.PHONY: build install headers test test-interop test-rdma loom bench

export PREFIX = /usr/local
export DESTDIR

build:
	cargo build --locked --release --package nearwire --package nearwire-c --package nearwire-mpi

install: build
	packaging/install

headers:
	cargo run --locked --package nearwire-headers

test: loom
	cargo test --locked --package nearwire --package nearwire-simulated-verbs
	cargo test --locked --package nearwire-headers --package nearwire-binding-tests

# Needs c++, gfortran, cmake and pkg-config, and MPICH 5 under $MPICH_PREFIX.
test-interop:
	cargo test --locked --package nearwire-headers --package nearwire-binding-tests -- --ignored

test-rdma:
	scripts/test-rdma

loom:
	cargo test --locked --release --package nearwire-loom-tests

# docs/performance.md explains each. Run nothing else meanwhile.
bench: build
	cargo build --locked --release --package nearwire --package nearwire-benches --bins
	target/release/ring
	target/release/nearwire run -n 2 -- target/release/floor
	target/release/nearwire run -n 2 -- target/release/bindings
	target/release/nearwire run -n 5 -- target/release/crowd
	target/release/nearwire run -n 16 -- target/release/crowd
	target/release/idle
	target/release/nearwire run -n 2 -- target/release/tcp
