//! Settings, counters and stderr belong to a process, so each test runs in one of its own.

mod data;
mod endpoint;
mod faults;
mod processes;
mod strictness;

use std::process::Command;

use crate::exports::{completions::*, devices::*, memory::*, queue_pairs::*, receive_queues::*};
use crate::ffi::Library;

const ROLE: &str = "SIMULATOR_TEST_ROLE";

/// Runs the current test again, in `role`.
fn rerun(role: &str) -> Command {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command.env(ROLE, role);
    command
}

/// Runs `test` under `settings`, and expects one assertion line for each of `violations`.
fn isolated(settings: &str, violations: &[&str], test: impl FnOnce()) {
    if std::env::var_os(ROLE).is_some() {
        return test();
    }
    let output = rerun("test").env("SIMULATED_VERBS", settings).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{stderr}");
    let is_report = |line: &&str| line.starts_with("simulated verbs: assertion:");
    let reports: Vec<_> = stderr.lines().filter(is_report).collect();
    assert_eq!(reports.len(), violations.len(), "{stderr}");
    assert!(reports.iter().zip(violations).all(|(line, part)| line.contains(part)), "{stderr}");
}

#[test]
fn exports_match_the_binding() {
    macro_rules! check {
        ($($function:ident)+) => {
            // The elements of an array must have one type.
            let _ = |library: &Library| { $(let _ = [library.$function, $function];)+ };
            let pointers = [$(stringify!($function)),+].len() * size_of::<fn()>();
            assert_eq!(size_of::<Library>(), size_of::<libloading::Library>() + pointers);
        };
    }
    check!(
        ibv_wc_status_str ibv_get_device_list ibv_free_device_list ibv_get_device_name
        ibv_open_device ibv_close_device ibv_query_device ibv_query_port _ibv_query_gid_ex
        ibv_get_async_event ibv_ack_async_event
        ibv_alloc_pd ibv_dealloc_pd ibv_reg_mr ibv_dereg_mr ibv_create_comp_channel
        ibv_destroy_comp_channel ibv_create_cq ibv_destroy_cq ibv_get_cq_event ibv_ack_cq_events
        ibv_create_srq ibv_destroy_srq ibv_create_qp ibv_modify_qp ibv_destroy_qp ibv_fork_init
        ibv_is_fork_initialized
    );
}
