//! `nearwire run`.

use std::process::Command;

use rustix::process::Signal;

use crate::harness::*;
use crate::os;

fn script(options: &[&str], script: &str) -> Command {
    let mut command = nearwire(&["run"]);
    command.args(options).args(["--", "bash", "-c", script]);
    command
}

#[test]
fn lines_stay_whole_and_on_their_own_stream() {
    let writer = "for _ in {1..50}; do for _ in {1..20}; do printf $PMI_RANK; done; echo; done
                  printf 'no newline' >&2";
    let outcome = run(&mut script(&["-n", "8"], writer));
    for rank in 0..8 {
        let expected = rank.to_string().repeat(20);
        assert_eq!(outcome.stdout.lines().filter(|line| *line == expected).count(), 50);
    }
    assert_eq!(outcome.stderr.lines().collect::<Vec<_>>(), ["no newline"; 8]);
    assert!(outcome.status.success());
}

#[test]
fn arguments_pass_unchanged_and_only_rank_0_gets_the_input() {
    let outcome =
        run(&mut nearwire(&["run", "-n", "1", "printf", "[%s]", "a b", "$HOME;", "-n", ""]));
    assert_eq!(outcome.stdout, "[a b][$HOME;][-n][]");
    let input = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&input, "deck\n").unwrap();
    let reader = "while read line; do echo $PMI_RANK $line; done";
    assert_eq!(run(script(&["-n", "3"], reader).stdin(input.reopen().unwrap())).stdout, "0 deck\n");
}

#[test]
fn a_failure_is_named_and_ends_even_ranks_that_ignore_term() {
    for (failure, report, code) in [
        ("exit 7", "rank 2 exited with code 7", 7),
        ("kill -SEGV $$", "rank 2 was killed by SIGSEGV", 139),
    ] {
        let body = format!("trap '' TERM; ulimit -c 0; [ $PMI_RANK = 2 ] && {failure}; sleep 1000");
        let outcome = run(&mut script(&["-n", "4"], &body));
        assert_mentions(&outcome.stderr, &[report, "ending 3 other ranks"]);
        assert_eq!(outcome.status.code(), Some(code));
    }
}

#[test]
fn keep_going_lets_the_others_finish() {
    let body = "[ $PMI_RANK = 0 ] && exit 3; sleep 1; echo done";
    let outcome = run(&mut script(&["-n", "3", "--keep-going"], body));
    assert_eq!((outcome.stdout.as_str(), outcome.status.code()), ("done\ndone\n", Some(3)));
}

#[test]
fn signals_are_forwarded() {
    let body = "trap 'echo usr1' USR1; trap 'echo term; exit 0' TERM; echo ready
                while :; do read -t 0.05 <> <(:); done";
    let job = start(&mut script(&["-n", "2"], body));
    job.lines(2);
    os::signal(job.child.id(), Signal::USR1);
    job.lines(4);
    os::signal(job.child.id(), Signal::TERM);
    assert_eq!(job.finish().stdout, "ready\nready\nusr1\nusr1\nterm\nterm\n");
}

#[test]
fn no_rank_or_child_of_one_outlives_the_launcher() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL] {
        let job =
            start(&mut script(&["-n", "3"], "sleep 1000 & echo $!; echo $$; exec sleep 1000"));
        let pids = job.lines(6);
        os::signal(job.child.id(), signal);
        assert!(!job.finish().status.success());
        eventually(|| pids.iter().all(|pid| os::has_ended(pid.parse().unwrap())));
    }
}

#[test]
fn ranks_get_cores_of_their_own_only_when_there_are_enough() {
    let cpus = rustix::thread::sched_getaffinity(None).unwrap().count() as usize;
    for (ranks, option, share) in
        [(cpus, None, 1), (cpus + 1, None, cpus), (cpus, Some("--no-bind"), cpus)]
    {
        let ranks = ranks.to_string();
        let options: Vec<_> = ["-n", &ranks].into_iter().chain(option).collect();
        let outcome = run(&mut script(&options, "grep Cpus_allowed_list /proc/self/status"));
        let distinct: std::collections::HashSet<_> = outcome.stdout.lines().collect();
        assert_eq!(distinct.len(), cpus / share, "{outcome:?}");
    }
}

#[test]
fn it_serves_the_pmi_store_and_barrier() {
    let body = r#"ask() { echo "cmd=$1" >&$PMI_FD; read -r reply <&$PMI_FD; }
        ask "init pmi_version=1 pmi_subversion=1"; ask get_my_kvsname
        ask "put kvsname=k key=key$PMI_RANK value=from$PMI_RANK"; ask barrier_in
        ask "get kvsname=k key=key$((1 - PMI_RANK))"; echo "$PMI_RANK $reply"
        ask "get kvsname=k key=absent"; echo "$reply"; ask finalize"#;
    assert_mentions(
        run(&mut script(&["-n", "2"], body)).stdout,
        &["0 cmd=get_result rc=0 value=from1", "1 cmd=get_result rc=0 value=from0", "rc=-1"],
    );
}

#[test]
fn a_plain_failure_gives_way_to_a_more_telling_one_that_ends_with_it() {
    // The launcher is stopped until both have ended, so that it sees them together.
    let script = r#"if [ $PMI_RANK = 0 ]; then echo $$; read go; exit 1; fi; echo $$; until [ -e "$0" ]; do sleep 0.01; done; exit 3"#;
    let directory = tempfile::tempdir().unwrap();
    let go = directory.path().join("go");
    let mut command = nearwire(&["run", "-n", "2", "sh", "-c", script, go.to_str().unwrap()]);
    let mut running = start(command.stdin(std::process::Stdio::piped()));
    let ranks = running.lines(2);
    crate::os::signal(running.child.id(), rustix::process::Signal::STOP);
    drop((running.child.stdin.take(), std::fs::File::create(go).unwrap()));
    eventually(|| ranks.iter().all(|pid| crate::os::has_ended(pid.parse().unwrap())));
    crate::os::signal(running.child.id(), rustix::process::Signal::CONT);
    assert_eq!(running.finish().status.code(), Some(3));
}

#[test]
fn a_job_that_is_ended_during_start_up_leaves_no_process_or_file() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let folder = tempfile::tempdir().unwrap();
        // Rank 7 never joins, so the others stay in start-up.
        let body = format!("[ $PMI_RANK != 7 ] || exec sleep 1000; echo $$; exec {NEARWIRE} check");
        let job =
            start(script(&["-n", "8"], &body).env("TMPDIR", folder.path()).current_dir(&folder));
        let pids: Vec<u32> = job.lines(7).iter().map(|pid| pid.parse().unwrap()).collect();
        let held = |pid: &u32| -> Vec<_> {
            let files = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
            files
                .filter_map(|file| {
                    Some(std::fs::read_link(file.ok()?.path()).ok()?.display().to_string())
                })
                .collect()
        };
        eventually(|| {
            pids.iter().all(|pid| held(pid).iter().any(|file| file.starts_with("/memfd:")))
        });
        // Memory with no name goes with the last process that holds it.
        assert!(!pids.iter().flat_map(held).any(|file| file.starts_with("/dev/shm")));
        os::signal(job.child.id(), signal);
        assert!(!job.finish().status.success());
        eventually(|| pids.iter().all(|&pid| os::has_ended(pid)));
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
    }
}
