.PHONY: test loom bench

test: loom
	cargo test --locked

loom:
	cargo test --locked --release --package nearwire-loom-tests

# The ring beside rtrb, then the public API beside the bare hardware. Run nothing else meanwhile.
bench:
	cargo build --locked --release --package nearwire --package nearwire-benches --bins
	target/release/ring
	target/release/nearwire run -n 2 -- target/release/floor
	target/release/nearwire run -n 5 -- target/release/crowd
	target/release/nearwire run -n 16 -- target/release/crowd
