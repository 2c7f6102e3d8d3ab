//! Writes the generated files of the bindings. `make headers` runs it, and its test holds them current.

mod fortran;
mod mpi;

use std::path::{Path, PathBuf};

fn bindings() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

fn c_header() -> String {
    let config = cbindgen::Config::from_file(bindings().join("c/cbindgen.toml")).unwrap();
    let builder =
        cbindgen::Builder::new().with_config(config).with_src(bindings().join("c/src/lib.rs"));
    let mut header = Vec::new();
    builder.generate().unwrap().write(&mut header);
    String::from_utf8(header).unwrap()
}

fn files() -> [(PathBuf, String); 3] {
    let header = c_header();
    [
        ("fortran/nearwire.f90", fortran::module(&header)),
        ("c/include/nearwire.h", header),
        ("mpi/include/mpi.h", mpi::header(&bindings().join("mpi/src"))),
    ]
    .map(|(path, text)| (bindings().join(path), text))
}

fn main() -> std::io::Result<()> {
    files().into_iter().try_for_each(|(path, text)| std::fs::write(path, text))
}

/// The groups of each match of `pattern`. One that took no part is empty.
fn matches<const N: usize>(pattern: &str, text: &str) -> Vec<[String; N]> {
    let groups = |found: regex_lite::Captures| {
        std::array::from_fn(|group| found.get(group + 1).map_or("", |part| part.as_str()).into())
    };
    regex_lite::Regex::new(pattern).unwrap().captures_iter(text).map(groups).collect()
}

/// `start`, the items and `end`, in lines of about 100 columns. A line that goes on ends in `joint`.
fn wrapped(start: &str, items: &[String], end: &str, joint: &str) -> String {
    let mut text = start.to_string();
    for (index, item) in items.iter().enumerate() {
        let column = text.len() - text.rfind('\n').unwrap_or(0);
        text += &match index {
            0 => String::new(),
            _ if column + item.len() > 94 => format!(",{joint}\n        "),
            _ => ", ".into(),
        };
        text += item;
    }
    text + end
}

#[test]
fn the_committed_files_are_current() {
    for (path, text) in files() {
        assert!(std::fs::read_to_string(&path).unwrap() == text, "run `make headers` for {path:?}");
    }
}
