.PHONY: test test-rdma loom bench

test: loom
	cargo test --locked --package nearwire --package nearwire-simulated-verbs

test-rdma:
	scripts/test-rdma

loom:
	cargo test --locked --release --package nearwire-loom-tests

# docs/performance.md explains each. Run nothing else meanwhile.
bench:
	cargo build --locked --release --package nearwire --package nearwire-benches --bins
	target/release/ring
	target/release/nearwire run -n 2 -- target/release/floor
	target/release/nearwire run -n 5 -- target/release/crowd
	target/release/nearwire run -n 16 -- target/release/crowd
	target/release/idle
	target/release/nearwire run -n 2 -- target/release/tcp
