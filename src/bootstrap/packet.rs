//! The handshake's packets, on a Unix socket that keeps their boundaries.
//!
//! Each starts with a [`Preamble`], and one of another version is answered with our own.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use bytemuck::{bytes_of, cast_slice, pod_collect_to_vec, pod_read_unaligned};
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use super::{pause, wait_readable};
use crate::sys::{During, out_of_files};
use crate::transport::Preamble;
use crate::transport::shm::{Card, Details};
use crate::{Deadline, Result};

/// The kernel passes at most 253 descriptors at once.
pub const CARDS_PER_PACKET: usize = 64;
const DESCRIPTORS: usize = CARDS_PER_PACKET * Card::DESCRIPTORS;
const LONGEST_BODY: usize = 16 << 10;

const CARDS: u32 = 0;
const RECEIVED: u32 = 1;
const OUT_OF_TIME: u32 = 2;
const MISSING: u32 = 3;
const REFUSED: u32 = 4;
const ALL_DEALT: u32 = 5;
const WELCOME: u32 = 6;

pub enum Packet<C = Vec<Card>> {
    Cards(C),
    /// The last cards have arrived, so their descriptors are no longer in flight.
    Received,
    /// A rank's deadline has passed. It would like to know whom it was waiting for.
    OutOfTime,
    Missing(Vec<usize>),
    Refused(String),
    /// The other ranks are on other nodes.
    AllDealt,
    /// From the hub, with its rank.
    Welcome(u32),
}

pub enum Received {
    Packet(Packet),
    /// Nothing yet.
    Pending,
    /// The other end has closed, or is not nearwire.
    Nobody,
}

/// False if the other end has gone.
pub fn send(socket: &OwnedFd, packet: Packet<&[&Card]>, deadline: Deadline) -> Result<bool> {
    let mut descriptors = Vec::new();
    let (kind, mut body): (_, Vec<u8>) = match packet {
        Packet::Cards(cards) => {
            descriptors.extend(cards.iter().flat_map(|card| card.descriptors()));
            (CARDS, cards.iter().flat_map(|card| bytes_of(&card.details)).copied().collect())
        }
        Packet::Received => (RECEIVED, Vec::new()),
        Packet::AllDealt => (ALL_DEALT, Vec::new()),
        Packet::Welcome(rank) => (WELCOME, rank.to_ne_bytes().into()),
        Packet::OutOfTime => (OUT_OF_TIME, Vec::new()),
        Packet::Missing(ranks) => {
            (MISSING, cast_slice(&ranks.iter().map(|&rank| rank as u32).collect::<Vec<_>>()).into())
        }
        Packet::Refused(reason) => (REFUSED, reason.into()),
    };
    body.truncate(LONGEST_BODY);
    let preamble = Preamble::new(kind);
    let parts = [IoSlice::new(bytes_of(&preamble)), IoSlice::new(&body)];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    loop {
        match net::sendmsg(socket, &parts, &mut control, SendFlags::NOSIGNAL) {
            Ok(_) => return Ok(true),
            Err(Errno::PIPE | Errno::CONNRESET | Errno::NOTCONN) => return Ok(false),
            // The user's other processes have too many descriptors in flight, for now.
            Err(Errno::TOOMANYREFS | Errno::AGAIN) if pause(deadline) => {}
            Err(Errno::TOOMANYREFS) => {
                return Err(out_of_files("pass descriptors", descriptors.len()));
            }
            Err(error) => return Err(error).during("send a handshake"),
        }
    }
}

pub fn try_receive(socket: &OwnedFd) -> Result<Received> {
    let mut bytes = [0; size_of::<Preamble>() + LONGEST_BODY];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let parts = &mut [IoSliceMut::new(&mut bytes)];
    let message = match net::recvmsg(socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
        Err(Errno::AGAIN) => return Ok(Received::Pending),
        // It closed with our packet unread. What it sent before that is still there to read.
        Err(Errno::CONNRESET) => return try_receive(socket),
        message => message.during("receive a handshake")?,
    };
    let rights = |message| match message {
        RecvAncillaryMessage::ScmRights(descriptors) => Some(descriptors),
        _ => None,
    };
    let mut descriptors = control.drain().filter_map(rights).flatten();
    let kind = Preamble::read(&bytes[..message.bytes]).inspect_err(|_| {
        let _ = send(socket, Packet::Refused(String::new()), Deadline::Now);
    });
    let Some(kind) = kind? else { return Ok(Received::Nobody) };
    let body = &bytes[size_of::<Preamble>()..message.bytes];
    let packet = match kind {
        CARDS if message.flags.contains(ReturnFlags::CTRUNC) => {
            let sent = body.len() / size_of::<Details>() * Card::DESCRIPTORS;
            return Err(out_of_files(
                "take a peer's descriptors",
                sent.saturating_sub(descriptors.count()),
            ));
        }
        CARDS => {
            let details = body.chunks_exact(size_of::<Details>()).map(pod_read_unaligned);
            let cards = details.map(|details| Card::assemble(details, &mut descriptors));
            cards.collect::<Option<_>>().map(Packet::Cards)
        }
        RECEIVED => Some(Packet::Received),
        ALL_DEALT => Some(Packet::AllDealt),
        WELCOME => body.try_into().ok().map(u32::from_ne_bytes).map(Packet::Welcome),
        OUT_OF_TIME => Some(Packet::OutOfTime),
        MISSING => {
            let ranks = pod_collect_to_vec::<u8, u32>(body).into_iter().map(|rank| rank as usize);
            Some(Packet::Missing(ranks.collect()))
        }
        REFUSED => Some(Packet::Refused(String::from_utf8_lossy(body).into())),
        _ => None,
    };
    Ok(packet.map_or(Received::Nobody, Received::Packet))
}

/// [`Received::Pending`] at the deadline.
pub fn receive(socket: &OwnedFd, deadline: Deadline) -> Result<Received> {
    wait_readable([socket.as_fd()], deadline)?;
    try_receive(socket)
}
