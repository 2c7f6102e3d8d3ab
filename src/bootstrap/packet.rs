//! The handshake's packets, on a Unix socket that keeps their boundaries.
//!
//! Each starts with a [`Preamble`], and one of another version is answered with our own.

use std::io::{IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use bytemuck::{bytes_of, pod_read_unaligned};
use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::{Deserialize, Serialize};

use super::refusal::Refusal;
use super::{pause, wait_readable};
use crate::sys::{During, out_of_files};
use crate::transport::Preamble;
use crate::transport::shm::{Card, Details};
use crate::{Deadline, Result};

/// The kernel passes at most 253 descriptors at once.
pub const CARDS_PER_PACKET: usize = 64;
const DESCRIPTORS: usize = CARDS_PER_PACKET * Card::DESCRIPTORS;
const LONGEST_BODY: usize = 16 << 10;

/// `C` is the cards; or on the wire, their details, beside which the descriptors go.
#[derive(Serialize, Deserialize)]
pub enum Packet<C = Vec<Card>> {
    Cards(C),
    /// The last cards have arrived, so their descriptors are no longer in flight.
    Received,
    /// A rank's deadline has passed. It would like to know whom it was waiting for.
    OutOfTime,
    Refused(Refusal),
    /// The other ranks are on other nodes.
    AllDealt,
    /// From the hub, with its rank.
    Welcome(u32),
}

impl<C> Packet<C> {
    fn with_cards<D>(self, change: impl FnOnce(C) -> Option<D>) -> Option<Packet<D>> {
        Some(match self {
            Self::Cards(cards) => Packet::Cards(change(cards)?),
            Self::Received => Packet::Received,
            Self::OutOfTime => Packet::OutOfTime,
            Self::Refused(refusal) => Packet::Refused(refusal),
            Self::AllDealt => Packet::AllDealt,
            Self::Welcome(rank) => Packet::Welcome(rank),
        })
    }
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
    let packet = packet.with_cards(|cards| {
        descriptors.extend(cards.iter().flat_map(|card| card.descriptors()));
        Some(cards.iter().flat_map(|card| bytes_of(&card.details)).collect::<Vec<_>>())
    });
    let body = packet.and_then(|packet| postcard::to_vec(&packet).ok());
    let (preamble, body) = (Preamble::new(0), body.expect("a packet can be written"));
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
    let preamble = Preamble::read(&bytes[..message.bytes]).inspect_err(|_| {
        let _ = send(socket, Packet::Refused(Refusal::Other(String::new())), Deadline::Now);
    })?;
    let body = preamble.map(|_| &bytes[size_of::<Preamble>()..message.bytes]);
    let packet = body.and_then(|body| postcard::from_bytes::<Packet<&[u8]>>(body).ok());
    if let Some(Packet::Cards(details)) = packet
        && message.flags.contains(ReturnFlags::CTRUNC)
    {
        let sent = details.len() / size_of::<Details>() * Card::DESCRIPTORS;
        let lost = sent.saturating_sub(descriptors.count());
        return Err(out_of_files("take a peer's descriptors", lost));
    }
    let assemble = |details: &[u8]| {
        let details = details.as_chunks::<{ size_of::<Details>() }>().0.iter();
        details
            .map(|details| Card::assemble(pod_read_unaligned(details), &mut descriptors))
            .collect()
    };
    let packet = packet.and_then(|packet| packet.with_cards(assemble));
    Ok(packet.map_or(Received::Nobody, Received::Packet))
}

/// [`Received::Pending`] at the deadline.
pub fn receive(socket: &OwnedFd, deadline: Deadline) -> Result<Received> {
    wait_readable([socket.as_fd()], deadline)?;
    try_receive(socket)
}
