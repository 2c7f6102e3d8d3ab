//! Local addresses, and the Unix sockets behind them.

use std::fs::{File, TryLockError};
use std::os::fd::OwnedFd;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::Errno;
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};
use rustix::process::geteuid;

use super::pause;
use crate::sys::{During, socket};
use crate::{Deadline, Error, Result};

const LONGEST_NAME: usize = 80;
const LONGEST_PATH: usize = 107;

#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    Local,
    Unix,
}

/// `None` unless `text` is `local:NAME` or `unix:PATH`.
pub fn split_scheme(text: &str) -> Option<(Scheme, &str)> {
    let (scheme, rest) = text.split_once(':')?;
    match scheme.trim().to_lowercase().as_str() {
        "local" => Some((Scheme::Local, rest.trim())),
        "unix" => Some((Scheme::Unix, rest.trim())),
        _ => None,
    }
}

pub struct Address {
    text: String,
    socket: SocketAddrUnix,
    path: Option<PathBuf>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = |reason: String| Error::Address { address: text.into(), reason };
        let expected = || invalid("expected local:NAME, unix:PATH or HOST:PORT".into());
        let (scheme, rest) = split_scheme(text).ok_or_else(expected)?;
        let (what, longest) = match scheme {
            Scheme::Local => ("name", LONGEST_NAME),
            Scheme::Unix => ("path", LONGEST_PATH),
        };
        if !(1..=longest).contains(&rest.len()) {
            let len = rest.len();
            return Err(invalid(format!(
                "the {what} has {len} bytes, and must have 1 to {longest}"
            )));
        }
        if rest.contains('\0') {
            return Err(invalid(format!("the {what} contains a NUL")));
        }
        if scheme == Scheme::Local {
            return Ok(Self { text: text.into(), ..Self::nameless("local", rest)? });
        }
        let socket = SocketAddrUnix::new(rest).map_err(|error| invalid(error.to_string()))?;
        let path = std::path::absolute(rest).map_err(|error| invalid(error.to_string()))?;
        Ok(Self { text: text.into(), socket, path: Some(path) })
    }

    /// An address with no file, which vanishes with its socket. Each user has their own.
    pub fn nameless(kind: &str, name: &str) -> Result<Self> {
        let text = format!("nearwire/{}/{kind}/{name}", geteuid().as_raw());
        let socket = SocketAddrUnix::new_abstract_name(text.as_bytes()).during("name a socket")?;
        Ok(Self { text, socket, path: None })
    }

    pub fn error(&self, reason: impl ToString) -> Error {
        Error::Address { address: self.text.clone(), reason: reason.to_string() }
    }

    /// `None` if the address is taken.
    pub fn listen(&self) -> Result<Option<(OwnedFd, Option<SocketFile>)>> {
        let directory =
            self.path.as_deref().and_then(Path::parent).and_then(|path| File::open(path).ok());
        // Two listeners must not both find the same file stale. Any program can lock a directory for
        // as long as it likes, so we wait only for as long as another listener could need.
        let deadline = Deadline::from(Duration::from_secs(1));
        let is_locked = |file: &File| matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        while directory.as_ref().is_some_and(is_locked) && pause(deadline) {}
        if let Some(path) = &self.path {
            self.remove_if_stale(path)?;
        }
        let socket = new_socket()?;
        match net::bind(&socket, &self.socket) {
            Err(Errno::ADDRINUSE) => return Ok(None),
            bound => bound.map_err(|error| self.error(error))?,
        }
        net::listen(&socket, i32::MAX).during("listen")?;
        Ok(Some((socket, self.path.clone().and_then(SocketFile::at))))
    }

    fn remove_if_stale(&self, path: &Path) -> Result<()> {
        let Ok(file) = path.symlink_metadata() else { return Ok(()) };
        if !file.file_type().is_socket() {
            return Err(self.error("a file that is not a socket is in the way"));
        }
        if net::connect(new_socket()?, &self.socket) == Err(Errno::CONNREFUSED) {
            std::fs::remove_file(path).map_err(|error| self.error(error))?;
        }
        Ok(())
    }

    /// `None` if nobody is listening, or the listener's queue is full.
    pub fn connect(&self) -> Result<Option<OwnedFd>> {
        let socket = new_socket()?;
        match net::connect(&socket, &self.socket) {
            Ok(()) if is_same_user(&socket) => Ok(Some(socket)),
            Ok(()) => Err(self.error("it belongs to another user")),
            Err(Errno::CONNREFUSED | Errno::NOENT | Errno::AGAIN) => Ok(None),
            Err(Errno::PROTOTYPE) => Err(self.error("what listens there is not nearwire")),
            Err(error) => Err(self.error(error)),
        }
    }
}

fn new_socket() -> Result<OwnedFd> {
    net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, socket::FLAGS, None)
        .during("create a socket")
}

pub fn is_same_user(socket: &OwnedFd) -> bool {
    crate::sys::unix::peer_of(socket).is_some_and(|peer| peer.uid == geteuid().as_raw())
}

/// A listener's socket file, removed on drop unless another has taken its place.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl SocketFile {
    fn at(path: PathBuf) -> Option<Self> {
        Some(Self { inode: path.symlink_metadata().ok()?.ino(), path })
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if self.path.symlink_metadata().is_ok_and(|file| file.ino() == self.inode) {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}
