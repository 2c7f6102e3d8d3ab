//! What the tests ask of the system.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use rustix::process::{Pid, Resource, Rlimit, Signal, WaitOptions};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

pub fn signal(pid: u32, signal: Signal) {
    rustix::process::kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub fn die() -> ! {
    signal(std::process::id(), Signal::KILL);
    unreachable!()
}

pub fn die_after(time: Duration) {
    std::thread::spawn(move || {
        std::thread::sleep(time);
        die()
    });
}

/// The same one in every rank.
pub fn keep_to_one_core() {
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let mut only = rustix::thread::CpuSet::new();
    only.set((0..).find(|&core| allowed.is_set(core)).unwrap());
    rustix::thread::sched_setaffinity(None, &only).unwrap();
}

pub fn stop_for(seconds: f64) {
    let pid = std::process::id();
    let script = format!(
        "until grep -q '^State:.T' /proc/{pid}/status; do sleep 0.05; done; sleep {seconds}; kill -CONT {pid}"
    );
    let mut waker = std::process::Command::new("sh").args(["-c", &script]).spawn().unwrap();
    signal(pid, Signal::STOP);
    waker.wait().unwrap();
}

pub fn set_variable(name: &str, value: &str) {
    // SAFETY: in a rank the only other thread is the test runner's, which waits.
    unsafe { std::env::set_var(name, value) };
}

/// A counter of the simulated verbs device, for this process.
pub fn simulated_count(name: &std::ffi::CStr) -> u64 {
    type Count = unsafe extern "C" fn(*const libc::c_char) -> u64;
    // SAFETY: the library is our simulator, and exports this function with this type.
    unsafe {
        let simulator =
            std::mem::ManuallyDrop::new(libloading::Library::new("libibverbs.so.1").unwrap());
        simulator.get::<Count>("simulated_verbs_count").unwrap()(name.as_ptr())
    }
}

/// A field of `/proc/PATH/status`. `None` if the process is gone.
pub fn status(path: impl std::fmt::Display, field: &str) -> Option<String> {
    let status = std::fs::read_to_string(format!("/proc/{path}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.trim().into()))
}

pub fn has_ended(pid: u32) -> bool {
    status(pid, "State").is_none_or(|state| state.starts_with('Z'))
}

/// Our open descriptors, with what each refers to.
pub fn descriptors() -> Vec<(PathBuf, String)> {
    let paths = std::fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    paths.filter_map(|path| Some((path.clone(), path.read_link().ok()?.to_str()?.into()))).collect()
}

/// The memory behind all the segments that we have open, which in a job is every rank's.
pub fn shared_memory() -> u64 {
    let segments = descriptors().into_iter().filter(|(_, name)| name.contains("memfd:nearwire"));
    let files = segments.map(|(path, _)| path.metadata().unwrap());
    let sizes: std::collections::HashMap<_, _> =
        files.map(|file| (file.ino(), file.blocks() * 512)).collect();
    sizes.values().sum()
}

pub fn limit(resource: Resource, value: u64) {
    let maximum = rustix::process::getrlimit(resource).maximum;
    rustix::process::setrlimit(resource, Rlimit { current: Some(value), maximum }).unwrap();
}

/// Makes these system calls fail in this thread from now on, as a container may.
pub fn deny(calls: &[libc::c_long], errno: i32) {
    let rules = calls.iter().map(|&call| (call, Vec::new())).collect();
    let (refuse, arch) = (SeccompAction::Errno(errno as u32), std::env::consts::ARCH);
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, arch.try_into().unwrap());
    seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
}

/// Lets sibling ranks copy from us where Yama would forbid it. Fails harmlessly without Yama.
pub fn allow_kernel_copy() {
    let launcher = rustix::process::getppid().unwrap();
    let _ = rustix::process::set_ptracer(rustix::process::PTracer::ProcessID(launcher));
}

/// Becomes an ordinary user. False if we already are one.
pub fn leave_root() -> bool {
    const NOBODY: libc::uid_t = 65534;
    // SAFETY: this takes only an integer.
    rustix::process::geteuid().is_root() && unsafe { libc::setuid(NOBODY) } == 0
}

/// Runs `child` in a forked process. The result waits for it, and says whether it did not panic.
pub fn fork(child: impl FnOnce()) -> impl FnOnce() -> bool {
    // SAFETY: the only other thread is the test runner's, which waits and holds no lock.
    let Some(pid) = Pid::from_raw(unsafe { libc::fork() }) else {
        let has_panicked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(child)).is_err();
        // SAFETY: this takes only an integer.
        unsafe { libc::_exit(has_panicked.into()) }
    };
    move || {
        let (_, status) =
            rustix::process::waitpid(Some(pid), WaitOptions::empty()).unwrap().unwrap();
        status.exit_status() == Some(0)
    }
}

type Handler = extern "C" fn(libc::c_int, *mut libc::siginfo_t, *mut libc::c_void);

fn handle(signal: libc::c_int, handler: Handler) {
    // SAFETY: zeroes are a valid action, and each handler here is safe to run at any moment.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        (action.sa_sigaction, action.sa_flags) = (handler as usize, libc::SA_SIGINFO);
        assert_eq!(libc::sigaction(signal, &action, std::ptr::null_mut()), 0);
    }
}

/// Interrupts this thread every half millisecond until the process exits, as a profiler does.
pub fn interrupt_for_ever() {
    extern "C" fn ignore(_: libc::c_int, _: *mut libc::siginfo_t, _: *mut libc::c_void) {}
    handle(libc::SIGPROF, ignore);
    let (process, thread) = (std::process::id(), rustix::thread::gettid().as_raw_pid());
    std::thread::spawn(move || {
        // SAFETY: this takes only integers.
        while unsafe { libc::syscall(libc::SYS_tgkill, process, thread, libc::SIGPROF) } == 0 {
            std::thread::sleep(Duration::from_micros(500));
        }
    });
}

struct Counting;

thread_local!(static ALLOCATIONS: Cell<u64> = const { Cell::new(0) });

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every call is passed on unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller's promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// What a stretch of code did.
#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Costs {
    pub allocations: u64,
    pub system_calls: u64,
    pub locked_instructions: u64,
}

/// Runs `body` one instruction at a time, and looks at each.
#[cfg(target_arch = "x86_64")]
pub fn trace(body: impl FnOnce()) -> Costs {
    thread_local!(static COSTS: Cell<Costs> = Cell::default());
    extern "C" fn look(_: libc::c_int, _: *mut libc::siginfo_t, context: *mut libc::c_void) {
        // SAFETY: the kernel passes the interrupted context.
        let registers = unsafe { (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs };
        let next = std::ptr::with_exposed_provenance::<u8>(registers[libc::REG_RIP as usize] as _);
        // SAFETY: only bytes of the next instruction are read.
        let byte = |index: usize| unsafe { *next.add(index) };
        let at = (0..).find(|&index| !matches!(byte(index), 0x66 | 0x64 | 0x40..=0x4f)).unwrap();
        let mut costs = COSTS.get();
        match byte(at) {
            0x0f if byte(at + 1) == 0x05 => costs.system_calls += 1,
            // `lock`, `xchg` with memory, and `mfence`.
            0xf0 => costs.locked_instructions += 1,
            0x86 | 0x87 if byte(at + 1) < 0xc0 => costs.locked_instructions += 1,
            0x0f if byte(at + 1) == 0xae && byte(at + 2) == 0xf0 => costs.locked_instructions += 1,
            _ => {}
        }
        COSTS.set(costs);
    }
    handle(libc::SIGTRAP, look);
    COSTS.take();
    let before = ALLOCATIONS.get();
    // SAFETY: this sets only the trap flag, whose signal has a handler.
    unsafe { std::arch::asm!("pushfq", "or qword ptr [rsp], 0x100", "popfq") };
    body();
    // SAFETY: this clears only the trap flag.
    unsafe { std::arch::asm!("pushfq", "and qword ptr [rsp], -0x101", "popfq") };
    Costs { allocations: ALLOCATIONS.get() - before, ..COSTS.get() }
}

/// Starts a receive that stores what fits of a longer message, and waits for it.
pub fn receive_truncated(source: &nearwire::Receiver, buffer: &mut [u8]) -> nearwire::Status {
    // SAFETY: the buffer is borrowed until the wait is over.
    unsafe { nearwire::raw::irecv(source, 0, buffer.into(), true) }.unwrap().wait().unwrap()
}
