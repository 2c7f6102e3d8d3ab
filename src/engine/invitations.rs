//! Spares a long message over TCP the round trip of asking.
//!
//! A receiver that keeps up with its messages invites a sender to start its next one unasked. Few
//! invitations are out at once, which bounds the memory that they can claim.

use super::Engine;
use super::send::{Queued, STREAM_LIMIT};
use crate::transport::Frame;

/// Above this, a round trip is little beside the transfer.
const LONGEST: usize = 1 << 20;
const MOST_INVITED: usize = 8;

fn needs_invitation(len: usize) -> bool {
    (STREAM_LIMIT + 1..=LONGEST).contains(&len)
}

impl Engine {
    /// Whether a stream may start without asking. That uses up an invitation, if it needs one.
    pub(super) fn may_stream_unasked(&mut self, peer: usize, len: usize) -> bool {
        len <= STREAM_LIMIT
            || needs_invitation(len) && std::mem::take(&mut self.peers[peer].has_invited_us)
    }

    /// Called for a stream that has started without asking.
    pub(super) fn note_unasked(&mut self, peer: usize, len: usize) {
        if needs_invitation(len) {
            self.forget_invitation(peer);
        }
    }

    pub(super) fn forget_invitation(&mut self, peer: usize) {
        self.invited.retain(|&invited| invited != peer);
    }

    /// Called when a receive has matched an offer.
    pub(super) fn invite_if_due(&mut self, peer: usize, len: usize) {
        let has_room = self.unmatched_bytes == 0 && self.invited.len() < MOST_INVITED;
        if needs_invitation(len)
            && has_room
            && !self.invited.contains(&peer)
            && self.links.is_on_socket(peer)
        {
            self.invited.push(peer);
            self.enqueue(peer, Queued::Control(Frame::Invite, None));
        }
    }
}
