//! The C API.

use std::process::Command;

use crate::harness::*;

pub fn compiler(name: &str) -> Command {
    let mut command = Command::new(name);
    command.args(STRICT).arg("-I").arg(installed("include")).arg("-I").arg(program(""));
    command.arg("-L").arg(installed("lib")).args(["-pthread", "-Wl,--no-as-needed", "-lm"]);
    command
}

#[test]
fn every_call_works_from_c99() {
    passes(3, &Built::by(compiler("cc").arg("-std=c99").arg(program("c_api.c")).arg("-lnearwire")));
    let tested = std::fs::read_to_string(program("c_api.c")).unwrap();
    for name in exports("lib/libnearwire.so", "") {
        assert!(tested.contains(&format!("{name}(")), "{name} is never called");
    }
}

#[test]
fn every_call_refuses_null() {
    let header = std::fs::read_to_string(installed("include/nearwire.h")).unwrap();
    let names = exports("lib/libnearwire.so", "nw_");
    let calls = names.iter().filter(|name| !name.contains("error") && !name.contains("address"));
    let checks: Vec<_> = calls
        .map(|name| format!("EQUAL({}, NW_ERR_ARGUMENT);", call_with_zeroes(&header, name)))
        .collect();
    // No requests at all is a fine thing to wait for.
    let checks = checks.join("\n").replace("nw_wait_all(0, 0,", "nw_wait_all(0, 1,");
    let text = format!(
        "#include <nearwire.h>\n#include \"check.h\"\nint main(void) {{\n{checks}\nputs(\"passed\");\n}}\n"
    );
    passes(1, &Built::from_text(compiler("cc").arg("-lnearwire"), &text));
}

#[test]
fn a_static_program_says_that_it_cannot_load_pmix() {
    let text = "#include <nearwire.h>\n#include <stdio.h>\n\
                int main(void) { nw_group *world; nw_init(0, &world); puts(nw_last_error()); }\n";
    let mut command = Command::new("sh");
    command.args(["-c", r#"cc "$@" -static -lnearwire -pthread -ldl -lm"#, "sh"]);
    let built = Built::from_text(
        command.env("CPATH", installed("include")).env("LIBRARY_PATH", installed("lib")),
        text,
    );
    let said = succeed(Command::new(built.path()).env("PMIX_NAMESPACE", "job"));
    assert!(said.contains("linked with -static"), "{said}");
}
