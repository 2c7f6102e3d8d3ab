//! What a rank's process does between `fork` and `exec`.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::process::{Signal, getpgrp, getpid, getppid, set_parent_process_death_signal};
use rustix::thread::{CpuSet, sched_setaffinity};

/// From `<asm-generic/fcntl.h>`.
const F_SETSIG: libc::c_int = 10;

/// Leaves `pmi` open in the rank, binds it to `cores`, and ties its life to ours.
///
/// The death signal reaches only the rank itself, which may be a wrapper script. So the kernel is
/// also told to kill the rank's whole process group when the other end of `tether` closes.
pub fn prepare(command: &mut Command, pmi: OwnedFd, tether: OwnedFd, cores: Option<CpuSet>) {
    let launcher = getpid();
    let in_child = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        if getppid() != Some(launcher) {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let group = -getpid().as_raw_pid();
        let settings =
            [(libc::F_SETOWN, group), (F_SETSIG, libc::SIGKILL), (libc::F_SETFL, libc::O_ASYNC)];
        for (request, value) in settings {
            // SAFETY: each of these requests takes an integer, and the descriptor is ours.
            if unsafe { libc::fcntl(tether.as_raw_fd(), request, value) } < 0 {
                return Err(io::Error::last_os_error());
            }
        }
        fcntl_setfd(&tether, FdFlags::empty())?;
        fcntl_setfd(&pmi, FdFlags::empty())?;
        Ok(cores.map_or(Ok(()), |cores| sched_setaffinity(None, &cores))?)
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(in_child) };
}

/// Whether reading our terminal would give us input, rather than stop us.
pub fn is_in_foreground() -> bool {
    rustix::termios::tcgetpgrp(io::stdin()) == Ok(getpgrp())
}
