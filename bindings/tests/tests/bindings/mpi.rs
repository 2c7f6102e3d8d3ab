//! The MPI layer, through its own compiler wrapper.

use std::process::Command;

use crate::harness::*;

pub const LIBRARY: &str = "lib/nearwire-mpi/libmpi_abi.so.1";

pub fn mpicc() -> Command {
    let mut command = Command::new(installed("bin/nearwire-mpicc"));
    command.args(STRICT).args(["-std=c99", "-pthread", "-I"]).arg(program(""));
    command
}

fn check(name: &str) {
    passes(4, &Built::by(mpicc().arg(program(name))));
}

#[test]
fn point_to_point() {
    check("mpi_point_to_point.c");
}

#[test]
fn collectives() {
    check("mpi_collectives.c");
}

#[test]
fn datatypes() {
    check("mpi_datatypes.c");
}

#[test]
fn communicators() {
    check("mpi_communicators.c");
}

#[test]
fn a_steps_temporaries_cause_no_page_faults() {
    check("mpi_malloc.c");
}

#[test]
fn errors() {
    check("mpi_errors.c");
}

#[test]
fn errors_are_fatal_by_default_and_say_why() {
    let built = Built::by(mpicc().arg(program("mpi_endings.c")));
    for (ending, code, said, survivors) in [
        ("early", 16, "MPI_Comm_rank: it cannot be called before MPI_Init", 0),
        ("abort", 42, "rank 1: the program called MPI_Abort with code 42", 0),
        ("fatal", 6, "rank 1: MPI_ERR_RANK in MPI_Send: there is no rank 9", 0),
        ("kill", 137, "rank 1 was killed", 4),
    ] {
        let output = run(job(5, &built.path()).arg(ending));
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        // The launcher reports the first failure, which a slow rank 1 may not be.
        assert!(stderr.contains(said) && !output.status.success(), "{stderr}");
        assert!(
            ending == "kill" || stderr.contains(&format!("rank 1 exited with code {code}")),
            "{stderr}"
        );
        assert_eq!(stdout.contains("last words"), matches!(ending, "abort" | "fatal"));
        assert_eq!(stdout.matches("survived").count(), survivors);
    }
}

#[test]
fn every_call_refuses_null() {
    let header = std::fs::read_to_string(installed("include/nearwire-mpi/mpi.h")).unwrap();
    let takes_null = "Abort Aint_add Aint_diff Buffer_attach Finalize Free_mem Pcontrol Startall Waitall Wtick Wtime";
    let names = exports(LIBRARY, "MPI_");
    let calls = names.iter().filter(|name| !takes_null.split(' ').any(|short| short == &name[4..]));
    let checks: Vec<_> = calls
        .map(|name| {
            format!(
                "code = {}; CHECK(code && code != MPI_ERR_INTERN);",
                call_with_zeroes(&header, name)
            )
        })
        .collect();
    let text = format!(
        "#include \"mpi_test.h\"\nstatic void all(void) {{\n\
         int code = MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);\n{}\n}}\nPARTS(all)\n",
        checks.join("\n")
    );
    passes(1, &Built::from_text(&mut mpicc(), &text));
}

#[test]
fn the_manual_lists_exactly_the_exported_calls() {
    let manual = std::fs::read_to_string(source("docs/mpi.md")).unwrap();
    let table = manual.split("\n## ").find(|section| section.starts_with("Calls")).unwrap();
    let rows = table.lines().filter(|line| line.starts_with('|')).skip(2);
    let names = rows.flat_map(|row| row.split('|').nth(2).unwrap().split(','));
    let mut listed: Vec<_> = names.map(|name| format!("MPI_{}", name.trim())).collect();
    let mut exported = exports(LIBRARY, "MPI_");
    [&mut listed, &mut exported].into_iter().for_each(|names| names.sort());
    assert_eq!(listed, exported);
    assert_eq!(
        exports(LIBRARY, "").len(),
        2 * exported.len(),
        "each has a PMPI twin, and there is no other"
    );
}

#[test]
fn the_wrapper_shows_a_command_that_a_shell_reads_back() {
    let shown =
        succeed(mpicc().env("NEARWIRE_CC", "printf %s\\\\n").args(["-show", "it's $HOME", "-c"]));
    let words = succeed(Command::new("sh").args(["-c", &shown]));
    assert!(words.contains("\nit's $HOME\n") && words.contains("moved here/include"), "{words}");
    assert!(!words.contains("-lmpi_abi"), "{words}");
}
