//! TCP sockets that never block, and that a forked child does not keep open.
//!
//! A remote peer learns of our death when the sockets close. A child that held them would hide it.

use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, sockopt};

pub const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// A bit for each descriptor that a child closes, up to the kernel's usual limit.
static GUARDED: [AtomicU64; 1 << 14] = [const { AtomicU64::new(0) }; 1 << 14];

extern "C" fn close_guarded() {
    for (index, word) in GUARDED.iter().enumerate() {
        let mut bits = word.load(Ordering::Relaxed);
        while bits != 0 {
            // SAFETY: a child leaks its parent's endpoints, so their sockets are never used again.
            unsafe { libc::close((index * 64) as i32 + bits.trailing_zeros() as i32) };
            bits &= bits - 1;
            word.store(bits, Ordering::Relaxed);
        }
    }
}

pub struct Socket(OwnedFd);

impl Socket {
    fn new(address: SocketAddr) -> io::Result<Self> {
        let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
        Ok(Self(net::socket_with(family, SocketType::STREAM, FLAGS, None)?))
    }

    pub fn listen(address: SocketAddr) -> io::Result<Self> {
        let socket = Self::new(address)?;
        sockopt::set_socket_reuseaddr(&socket, true)?;
        // Accepted sockets inherit it.
        sockopt::set_tcp_nodelay(&socket, true)?;
        net::bind(&socket, &address)?;
        net::listen(&socket, i32::MAX)?;
        Ok(socket)
    }

    pub fn accept(&self) -> io::Result<Option<Self>> {
        match net::accept_with(self, FLAGS) {
            Err(Errno::AGAIN) => Ok(None),
            Err(Errno::CONNABORTED) => self.accept(),
            socket => Ok(Some(Self(socket?))),
        }
    }

    /// Only starts to connect. Until that is done, writes take nothing; if it fails, so do they.
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket = Self::new(address)?;
        sockopt::set_tcp_nodelay(&socket, true)?;
        match net::connect(&socket, &address) {
            Ok(()) | Err(Errno::INPROGRESS) => Ok(socket),
            Err(error) => Err(error.into()),
        }
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        Ok(net::getsockname(self)?.try_into()?)
    }

    pub fn peer_address(&self) -> Option<SocketAddr> {
        net::getpeername(self).ok()??.try_into().ok()
    }

    /// Fails the socket once the other host has not answered for `time`. That suits only one that
    /// is mostly idle: a peer that does not read would count as silent too.
    pub fn expect_answers_within(&self, time: Duration) -> io::Result<()> {
        let time = time.min(Duration::from_secs(24 * 3600));
        let period = (time / 6).max(Duration::from_secs(1));
        sockopt::set_socket_keepalive(self, true)?;
        sockopt::set_tcp_keepidle(self, period)?;
        sockopt::set_tcp_keepintvl(self, period)?;
        // The kernel looks at this only when a probe is due.
        let limit = time.saturating_sub(period).max(period);
        Ok(sockopt::set_tcp_user_timeout(self, limit.as_millis() as u32)?)
    }

    /// Zero if nothing fits now.
    #[inline]
    pub fn write(&self, parts: &[IoSlice]) -> io::Result<usize> {
        let sent = match parts {
            [only] => net::send(self, only, SendFlags::NOSIGNAL),
            _ => net::sendmsg(self, parts, &mut Default::default(), SendFlags::NOSIGNAL),
        };
        Ok(if sent == Err(Errno::AGAIN) { 0 } else { sent? })
    }

    /// Zero if nothing has come yet. The end of the stream is an error.
    #[inline]
    pub fn read(&self, buffer: &mut [u8]) -> io::Result<usize> {
        match net::recv(self, buffer, RecvFlags::empty()) {
            Err(Errno::AGAIN) => Ok(0),
            Ok((0, _)) => Err(io::ErrorKind::UnexpectedEof.into()),
            received => Ok(received?.0),
        }
    }

    /// Fails if a read would.
    pub fn check_open(&self) -> io::Result<()> {
        match net::recv(self, &mut [0; 1], RecvFlags::PEEK) {
            Ok((0, _)) => Err(io::ErrorKind::UnexpectedEof.into()),
            Ok(_) | Err(Errno::AGAIN) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Whether the other host has acknowledged all that was written.
    pub fn is_delivered(&self) -> bool {
        let mut queued: libc::c_int = 0;
        // SAFETY: this request stores one `int`.
        unsafe { libc::ioctl(self.0.as_raw_fd(), libc::TIOCOUTQ, &mut queued) == 0 && queued == 0 }
    }

    fn guard_bit(&self) -> Option<(&'static AtomicU64, u64)> {
        let number = self.0.as_raw_fd() as usize;
        Some((GUARDED.get(number / 64)?, 1 << (number % 64)))
    }

    /// Has a forked child close its copy. The owner must never use or drop the socket in a child.
    pub fn keep_from_children(&self) {
        static IS_HOOKED: AtomicBool = AtomicBool::new(false);
        if !IS_HOOKED.swap(true, Ordering::Relaxed) {
            // SAFETY: the handler makes only calls that are allowed between fork and exec.
            unsafe { libc::pthread_atfork(None, None, Some(close_guarded)) };
        }
        self.guard_bit().map(|(word, bit)| word.fetch_or(bit, Ordering::Relaxed));
    }
}

impl AsFd for Socket {
    #[inline]
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // The kernel's own locking orders this before the number's next use.
        self.guard_bit().map(|(word, bit)| word.fetch_and(!bit, Ordering::Relaxed));
    }
}
