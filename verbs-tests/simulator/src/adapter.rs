//! The thread that does the work of the device while the program is elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec};
use rustix::io::{Errno, Result};
use rustix::net::RecvFlags;

use crate::packet::Greeting;
use crate::simulator::{self, Simulator};
use crate::socket::Socket;

/// A queue pair's number is that of its adapter, followed by this many bits. The adapter's is
/// unique on the machine because it names the listening socket.
const INDEX_BITS: u32 = 13;
const ADAPTERS: u32 = 1 << (24 - INDEX_BITS);
pub const MOST_QUEUE_PAIRS: u32 = 1 << INDEX_BITS;

/// The packets that a task moves before it lets the others, and the program, have a turn.
pub const BURST: usize = 16;

/// How soon to try again what the kernel has no room for.
pub const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Something to look at. Running a task that has nothing to do is harmless.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Task {
    Accept,
    /// Read the greeting of this newcomer.
    Greet(u32),
    /// Take in what has come for this queue pair.
    Respond(u32),
    /// Advance the send queue of this queue pair.
    Request(u32),
}

impl Task {
    pub fn to_token(self) -> u64 {
        let (kind, number) = match self {
            Self::Accept => (1, 0),
            Self::Greet(newcomer) => (2, newcomer),
            Self::Respond(queue_pair) => (3, queue_pair),
            Self::Request(queue_pair) => (4, queue_pair),
        };
        kind << 32 | u64::from(number)
    }

    /// `None` for the doorbell.
    fn from_token(token: u64) -> Option<Self> {
        match token >> 32 {
            1 => Some(Self::Accept),
            2 => Some(Self::Greet(token as u32)),
            3 => Some(Self::Respond(token as u32)),
            4 => Some(Self::Request(token as u32)),
            _ => None,
        }
    }
}

pub struct Adapter {
    number: u32,
    last_index: u32,
    epoll: Arc<OwnedFd>,
    doorbell: OwnedFd,
    listener: Socket,
    newcomers: BTreeMap<u32, Socket>,
    last_newcomer: u32,
    due: BTreeSet<Task>,
    timers: BTreeSet<(Instant, Task)>,
    thread: JoinHandle<()>,
}

impl Adapter {
    /// The caller holds the lock, and stores the adapter in the simulator before it unlocks.
    pub fn start() -> Result<Self> {
        let epoll = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let doorbell = rustix::event::eventfd(0, EventfdFlags::CLOEXEC)?;
        epoll::add(&epoll, &doorbell, EventData::new_u64(0), EventFlags::IN | EventFlags::ET)?;
        let (number, listener) = claim_number(&epoll)?;
        let watched = epoll.clone();
        Ok(Self {
            number,
            last_index: fastrand::u32(..MOST_QUEUE_PAIRS),
            epoll,
            doorbell,
            listener,
            newcomers: BTreeMap::new(),
            last_newcomer: 0,
            due: BTreeSet::new(),
            timers: BTreeSet::new(),
            thread: spawn_without_signals(move || run(&watched))?,
        })
    }

    /// The caller has taken the adapter out of the simulator, and unlocked.
    pub fn stop(self) {
        self.ring();
        self.thread.join().expect("the adapter has panicked");
    }

    /// Goes round all the numbers, so that one just freed is not used again soon.
    pub fn free_queue_pair_number(&mut self, is_taken: impl Fn(u32) -> bool) -> Result<u32> {
        let mut numbers = (0..MOST_QUEUE_PAIRS).map(|_| {
            self.last_index = (self.last_index + 1) % MOST_QUEUE_PAIRS;
            self.number << INDEX_BITS | self.last_index
        });
        numbers.find(|&number| !is_taken(number)).ok_or(Errno::NOMEM)
    }

    pub fn connect(&self, greeting: &Greeting) -> Result<Socket> {
        let task = Task::Request(greeting.source);
        let socket = Socket::connect(&self.epoll, greeting.destination >> INDEX_BITS, task)?;
        socket.send(greeting)?;
        Ok(socket)
    }

    pub fn schedule(&mut self, task: Task) {
        if self.due.is_empty() {
            self.ring();
        }
        self.due.insert(task);
    }

    /// Only for the adapter's own thread, which reads the timers before it sleeps.
    pub fn schedule_at(&mut self, time: Instant, task: Task) {
        self.timers.insert((time, task));
    }

    fn ring(&self) {
        rustix::io::write(&self.doorbell, &1u64.to_ne_bytes()).expect("the doorbell is open");
    }

    fn take_due(&mut self) -> BTreeSet<Task> {
        let mut due = std::mem::take(&mut self.due);
        let now = Instant::now();
        while self.timers.first().is_some_and(|timer| timer.0 <= now) {
            due.extend(self.timers.pop_first().map(|timer| timer.1));
        }
        due
    }

    fn accept(&mut self) {
        loop {
            self.last_newcomer = self.last_newcomer.wrapping_add(1);
            match self.listener.accept(Task::Greet(self.last_newcomer)) {
                Ok(socket) => self.newcomers.insert(self.last_newcomer, socket),
                Err(Errno::AGAIN) => return,
                Err(_) => return self.schedule_at(Instant::now() + RETRY_INTERVAL, Task::Accept),
            };
        }
    }

    fn take_greeting(&mut self, newcomer: u32) -> Option<(Greeting, Socket)> {
        match self.newcomers.get(&newcomer)?.receive(RecvFlags::empty()) {
            Err(Errno::AGAIN) => None,
            greeting => greeting.ok().zip(self.newcomers.remove(&newcomer)),
        }
    }
}

fn claim_number(epoll: &Arc<OwnedFd>) -> Result<(u32, Socket)> {
    // Adapter 0 would own the special queue pairs 0 and 1.
    let first = fastrand::u32(1..ADAPTERS);
    for number in (first..ADAPTERS).chain(1..first) {
        match Socket::listen(epoll, number) {
            Err(Errno::ADDRINUSE) => {}
            listener => return Ok((number, listener?)),
        }
    }
    Err(Errno::NOMEM)
}

/// Hardware takes none of the program's signals.
fn spawn_without_signals(work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    // SAFETY: all zeros is a valid signal set, and the calls get pointers to live ones.
    unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let thread = std::thread::Builder::new().name("adapter".to_owned()).spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        thread.map_err(|_| Errno::AGAIN)
    }
}

fn run(epoll: &Arc<OwnedFd>) {
    let mut events = Vec::<epoll::Event>::with_capacity(256);
    loop {
        let mut simulator = simulator::lock();
        let is_this_one = |adapter: &&mut Adapter| Arc::ptr_eq(&adapter.epoll, epoll);
        let Some(adapter) = simulator.adapter.as_mut().filter(is_this_one) else { return };
        let mut tasks = adapter.take_due();
        tasks.extend(events.drain(..).filter_map(|event| Task::from_token(event.data.u64())));
        for task in tasks {
            perform(&mut simulator, task);
        }
        let deadline = simulator.running_adapter().timers.first().map(|timer| timer.0);
        drop(simulator);
        wait(epoll, &mut events, deadline);
    }
}

fn perform(simulator: &mut Simulator, task: Task) {
    let Simulator { adapter: Some(adapter), queue_pairs, resources, mishaps, .. } = simulator
    else {
        return;
    };
    match task {
        Task::Accept => adapter.accept(),
        Task::Greet(newcomer) => {
            if let Some((greeting, socket)) = adapter.take_greeting(newcomer)
                && let Some(queue_pair) = queue_pairs.get_mut(&greeting.destination)
            {
                queue_pair.admit(&greeting, socket);
            }
        }
        Task::Respond(number) => {
            if let Some(queue_pair) = queue_pairs.get_mut(&number) {
                queue_pair.respond(resources, adapter);
            }
        }
        Task::Request(number) => {
            if let Some(queue_pair) = queue_pairs.get_mut(&number) {
                queue_pair.advance_requests(resources, adapter, mishaps);
            }
        }
    }
}

/// May return early: stopping and continuing the process interrupts the calls.
fn wait(epoll: &OwnedFd, events: &mut Vec<epoll::Event>, deadline: Option<Instant>) {
    // The timeout of `epoll_wait` counts whole milliseconds, which is too coarse for `delay`.
    if let Some(deadline) = deadline {
        let left = Timespec::try_from(deadline.saturating_duration_since(Instant::now())).ok();
        let _ = rustix::event::poll(&mut [PollFd::new(epoll, PollFlags::IN)], left.as_ref());
    }
    let timeout = deadline.map(|_| Timespec::default());
    let _ = epoll::wait(epoll, spare_capacity(events), timeout.as_ref());
}
