//! Compiles the arithmetic that Rust lacks, and gives the library the ABI's name.

fn main() {
    cc::Build::new().file("src/datatype/long_double.c").compile("long_double");
    println!("cargo::rerun-if-changed=src/datatype/long_double.c");
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libmpi_abi.so.1");
}
