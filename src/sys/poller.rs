//! The one place where an endpoint sleeps.

use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};

use super::During;
use crate::{Deadline, Result};

/// Waits for descriptors. Each reports once per change, so none has to be read to quieten it.
pub struct Poller(OwnedFd);

impl Poller {
    /// The token of a descriptor that only has to end the sleep.
    pub const WAKE: u64 = u64::MAX;

    pub fn new() -> Result<Self> {
        epoll::create(epoll::CreateFlags::CLOEXEC).map(Self).during("create an epoll instance")
    }

    pub fn add(&self, source: impl AsFd, token: u64) -> Result<()> {
        epoll::add(&self.0, source, EventData::new_u64(token), EventFlags::IN | EventFlags::ET)
            .during("watch a descriptor")
    }

    /// Also reports room to write. A socket that was already watched gets the new token.
    pub fn add_socket(&self, socket: impl AsFd, token: u64) -> Result<()> {
        self.remove(&socket);
        let changes = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        epoll::add(&self.0, socket, EventData::new_u64(token), changes).during("watch a socket")
    }

    /// Closing is not enough while another process has the same open file.
    pub fn remove(&self, source: impl AsFd) {
        let _ = epoll::delete(&self.0, source);
    }

    /// Reports the tokens that are ready. A signal ends the wait early.
    pub fn wait(&self, timeout: Option<Duration>, mut report: impl FnMut(u64)) {
        // Whole milliseconds in an `int` are what kernels before 5.11 take.
        let whole = |time: Duration| time.as_nanos().div_ceil(1_000_000).min(1 << 30) as u64;
        let mut timeout = timeout.map(|time| Duration::from_millis(whole(time)));
        let mut space = [MaybeUninit::uninit(); 64];
        loop {
            let limit = timeout.and_then(|time| time.try_into().ok());
            let Ok((events, unused)) = epoll::wait(&self.0, &mut space, limit.as_ref()) else {
                return;
            };
            events.iter().for_each(|event: &epoll::Event| report(event.data.u64()));
            if !unused.is_empty() {
                return;
            }
            timeout = Some(Duration::ZERO);
        }
    }
}

/// Readable while there is something to report.
impl AsFd for Poller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Waits until one of the descriptors has something to read. False at the deadline.
pub fn wait_readable<'a>(
    sources: impl IntoIterator<Item = BorrowedFd<'a>>,
    deadline: Deadline,
) -> Result<bool> {
    let watch = |source| PollFd::from_borrowed_fd(source, PollFlags::IN);
    let mut sources: Vec<_> = sources.into_iter().map(watch).collect();
    loop {
        let timeout = deadline.remaining().and_then(|time| time.try_into().ok());
        match poll(&mut sources, timeout.as_ref()) {
            Err(Errno::INTR) => {}
            ready => return ready.map(|count| count > 0).during("wait for a socket"),
        }
    }
}

/// Ends a [`Poller::wait`] at a set time.
pub struct Alarm(OwnedFd);

impl Alarm {
    pub fn new(poller: &Poller) -> Result<Self> {
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)
            .during("create a timer")?;
        poller.add(&timer, Poller::WAKE).map(|()| Self(timer))
    }

    pub fn set(&self, time: Duration) {
        let once = Itimerspec {
            it_value: time.try_into().unwrap_or_default(),
            it_interval: Default::default(),
        };
        // This fails only for a time that is not valid.
        let _ = timerfd_settime(&self.0, TimerfdTimerFlags::empty(), &once);
    }
}

/// A descriptor by which other processes end a [`Poller::wait`].
pub fn waker() -> Result<OwnedFd> {
    eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK).during("create an eventfd")
}

#[cold]
pub fn wake(waker: impl AsFd) {
    // This fails only once the count has reached 2^64.
    let _ = rustix::io::write(waker, &1u64.to_ne_bytes());
}
