//! What an endpoint gives another on its node, so that the two can talk.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::process::{PidfdFlags, getpid, pidfd_open};
use rustix::thread::{CpuSet, sched_getaffinity};

use super::segment;
use crate::Result;
use crate::sync::enable_asymmetric_fences;
use crate::sys::mapping::MemoryFile;
use crate::sys::process::{Identity, ThisProcess};
use crate::sys::{During, poller};

/// The part of a card that is plain data.
#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Details {
    pub identity: Identity,
    /// A rank; or for a connection, the number of the link that the card's owner keeps for it.
    pub number: u32,
    pub(super) has_asymmetric_fences: u32,
    /// A bit for each CPU that it may run on.
    cpus: [u64; CpuSet::MAX_CPU / 64],
}

pub struct Card {
    pub details: Details,
    pub(super) file: MemoryFile,
    pub(super) waker: OwnedFd,
    /// A pidfd. Unlike a socket, it does not stay quiet because a forked child lives on.
    pub(super) life: OwnedFd,
}

impl Card {
    /// The descriptors in a card, and so the open files that each local peer costs.
    pub const DESCRIPTORS: usize = 3;

    /// The card of a new endpoint that can have `links` peers.
    pub fn create(number: usize, links: usize) -> Result<Self> {
        let (allowed, mut cpus) = (sched_getaffinity(None).unwrap_or_default(), [0; _]);
        for cpu in (0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)) {
            cpus[cpu / 64] |= 1 << (cpu % 64);
        }
        let details = Details {
            cpus,
            identity: ThisProcess::get()?.identity(),
            number: number as u32,
            has_asymmetric_fences: enable_asymmetric_fences().into(),
        };
        let life = pidfd_open(getpid(), PidfdFlags::empty())
            .during("open a pidfd (needs Linux 5.3, and a sandbox that allows pidfd_open)")?;
        Ok(Self { details, file: segment::create(links)?, waker: poller::waker()?, life })
    }

    /// Whether their owners must take turns, two or more to a CPU. It is the same for each of them.
    pub fn are_crowded(cards: &[Self]) -> bool {
        let used = |word: usize| cards.iter().fold(0, |all, card| all | card.details.cpus[word]);
        let cpus: u32 = (0..CpuSet::MAX_CPU / 64).map(|word| used(word).count_ones()).sum();
        (1..=cards.len() / 2).contains(&(cpus as usize))
    }

    pub fn descriptors(&self) -> [BorrowedFd<'_>; Self::DESCRIPTORS] {
        [self.file.as_fd(), self.waker.as_fd(), self.life.as_fd()]
    }

    /// Rebuilds a card from what [`Self::descriptors`] gave.
    pub fn assemble(details: Details, parts: &mut impl Iterator<Item = OwnedFd>) -> Option<Self> {
        let file = MemoryFile::adopt(parts.next()?)?;
        Some(Self { details, file, waker: parts.next()?, life: parts.next()? })
    }

    pub fn try_clone(&self) -> Result<Self> {
        let copies: Result<Vec<_>, _> =
            self.descriptors().iter().map(BorrowedFd::try_clone_to_owned).collect();
        let mut copies = copies.during("duplicate a descriptor")?.into_iter();
        Ok(Self::assemble(self.details, &mut copies).expect("copies of a valid card"))
    }
}
