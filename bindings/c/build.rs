//! Gives the shared library the name that it is installed under.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libnearwire.so.0");
}
