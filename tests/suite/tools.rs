//! `nearwire check`, `nearwire bench`, the examples, and what all commands say to bad input.

use std::process::Command;

use crate::harness::*;

/// Cargo builds the examples for `cargo test`, but not for `cargo test --test suite`.
fn example(name: &str) -> String {
    build(&["--example", name]).display().to_string()
}

#[track_caller]
fn output_of(command: &mut Command) -> String {
    let outcome = run(command);
    assert!(outcome.status.success(), "{outcome:?}");
    outcome.stdout
}

#[test]
fn check_passes_and_shows_each_pairs_transport() {
    assert_mentions(output_of(&mut nearwire(&["check"])), &["rank 0: shm to rank 0", "ok: 1 x 1"]);
    let output =
        output_of(&mut nearwire(&["run", "-n", "5", NEARWIRE, "check", "--largest", "1 MiB"]));
    assert_mentions(output, &["rank 4: shm to ranks 0-4", "ok: 5 x 5"]);
}

#[test]
fn bench_starts_its_own_ranks_and_reports_every_case() {
    let arguments = ["bench", "--seconds", "0.2", "--sizes", "0, 100K"];
    assert_mentions(output_of(&mut nearwire(&arguments)), &["loan, untouched", "100 KiB", "p99.9"]);
    let report: serde_json::Value = output_of(nearwire(&arguments).arg("--json")).parse().unwrap();
    let rows = report["results"].as_array().unwrap();
    assert_eq!(rows.len(), 12);
    for row in rows {
        let latency =
            ["median", "p99", "p99_9"].map(|key| row["latency_ns"][key].as_f64().unwrap());
        assert!(latency[0] > 0.0 && latency.is_sorted(), "{row}");
        assert!(row["messages_per_second"].as_f64().unwrap() > 0.0, "{row}");
    }
}

#[test]
fn bench_under_a_launcher_times_collectives_of_all_ranks_and_draws_them() {
    let folder = tempfile::tempdir().unwrap();
    let plot = folder.path().join("a <b>.svg");
    let mut command = nearwire(&["run", "-n", "3", "--", NEARWIRE, "bench", "--json"]);
    command.args(["--seconds", "0.2", "--sizes", "0,8,9,20k", "--plot"]).arg(&plot);
    let report: serde_json::Value =
        output_of(command.env("NEARWIRE_TRANSPORTS", "tcp")).parse().unwrap();
    assert_eq!((report["ranks"].as_u64(), report["transport"].as_str()), (Some(3), Some("tcp")));
    let rows = report["collectives"].as_array().unwrap();
    assert_eq!(rows.len(), 1 + 5 * 3);
    assert!(rows.iter().all(|row| row["ns_per_call"].as_f64().unwrap() > 0.0), "{report}");
    let picture = std::fs::read_to_string(&plot).unwrap();
    assert_mentions(picture, &["<svg", "Latency over tcp", "alloc, touched", "alltoall", "</svg>"]);

    let refused = run(nearwire(&["bench", "--seconds", "86400", "--plot"]).arg(plot.join("x.svg")));
    assert!(!refused.status.success());
    assert_mentions(refused.stderr, &["cannot write", "x.svg"]);
}

#[test]
fn the_examples_run() {
    let master_worker = ["run", "-n", "5", &example("master_worker"), "1000000"];
    assert_mentions(
        output_of(&mut nearwire(&master_worker)),
        &["ok: 1000000 rounds with 4 workers"],
    );
    assert_mentions(output_of(&mut nearwire(&["run", "-n", "3", &example("halo")])), &["ok: heat"]);
    assert_mentions(
        output_of(&mut nearwire(&["run", "-n", "7", &example("jacobi")])),
        &["on 7 ranks give the serial"],
    );
    let address = format!("local:example-{}", std::process::id());
    let _server = start(Command::new(example("server")).arg(&address));
    assert_mentions(output_of(Command::new(example("client")).arg(&address)), &["500000500000"]);
}

#[test]
fn bad_arguments_and_settings_name_their_cause() {
    let fails = |command: &mut Command, cause: &[&str]| {
        let outcome = run(command);
        assert!(!outcome.status.success() && !outcome.stderr.contains("panicked"), "{outcome:?}");
        assert_mentions(outcome.stderr, cause);
    };
    for (arguments, cause) in [
        (&["run", "-n", "0", "true"][..], "1..=4096"),
        (&["run", "-n", "-2", "true"], "1..=4096"),
        (&["run", "-n", "many", "true"], "many"),
        (&["run", "-n", "2"], "PROGRAM"),
        (&["run", "-n", "2", "./no-such-program"], "No such file"),
        (&["check", "--largest", "big"], "such as 4096"),
        (&["check", "--largest", "100000 GiB"], "NEARWIRE_HEAP_LIMIT"),
        (&["bench", "--seconds", "-1"], "0.01 to 86400"),
        (&["bench", "--sizes", "2g"], "1 GiB"),
        (&["bench", "--sizes", "0", "--plot", "empty.svg"], "a size above 0"),
    ] {
        fails(&mut nearwire(arguments), &[cause]);
    }
    for (name, value) in [
        ("NEARWIRE_SPIN", "soon"),
        ("NEARWIRE_TRANSPORTS", "shm,pigeon"),
        ("PMI_FD", "three"),
        ("OMPI_COMM_WORLD_SIZE", "4"),
    ] {
        fails(nearwire(&["check"]).env(name, value), &[name, value]);
    }
    let misspelt = run(nearwire(&["check"]).env("NEARWIRE_SPINN", "1"));
    assert_mentions(misspelt.stderr, &["NEARWIRE_SPINN is ignored"]);
}
