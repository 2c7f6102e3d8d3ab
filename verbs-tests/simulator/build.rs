//! Keeps the library loaded after `dlclose`, so that its counters and faults span the process.

fn main() {
    println!("cargo::rustc-link-arg-cdylib=-Wl,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
