//! Unix sockets that other processes have opened.

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};

/// A duplicate of a descriptor that the launcher left open. Programs we start inherit neither.
pub fn inherited_descriptor(number: RawFd) -> std::io::Result<OwnedFd> {
    // SAFETY: this only sets a flag, and fails cleanly if the number is not open.
    if unsafe { libc::fcntl(number, libc::F_SETFD, libc::FD_CLOEXEC) } < 0 {
        return Err(std::io::Error::last_os_error());
    }
    // SAFETY: the call above has just shown that the descriptor is open.
    unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned()
}

/// The process and user at the other end of a Unix socket.
pub fn peer_of(socket: &OwnedFd) -> Option<libc::ucred> {
    // Not rustix's form, which cannot hold the pid 0 that a peer in another namespace has.
    let mut peer = libc::ucred { pid: 0, uid: 0, gid: 0 };
    let mut len = size_of_val(&peer) as libc::socklen_t;
    let (socket, value) = (socket.as_raw_fd(), (&raw mut peer).cast());
    // SAFETY: `value` points to `len` writable bytes of the type that this option fills in.
    let result =
        unsafe { libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, value, &mut len) };
    (result == 0).then_some(peer)
}
