//! Send queues, and the checks made when a request is posted.

use std::collections::VecDeque;
use std::time::Instant;

use rustix::io::{Errno, Result};

use crate::counters::{INLINE, SENDS, SIGNALLED, WRITES, WRITTEN_BYTES};
use crate::ffi::*;

pub const MOST_GATHER_ENTRIES: u32 = 4;

pub struct SendQueue {
    limits: ibv_qp_cap,
    signals_all: bool,
    /// The serial number of the last request posted.
    posted: u64,
    /// The serial number of the last request whose completion was polled.
    pub freed: u64,
    /// The requests that have not completed, oldest first.
    pub requests: VecDeque<Request>,
    /// How many of them have left whole, and wait for the reply.
    pub in_flight: usize,
}

pub struct Request {
    pub id: u64,
    pub serial: u64,
    pub is_signalled: bool,
    pub is_solicited: bool,
    /// Where a write lands. `None` for a send.
    pub target: Option<ibv_send_wr__bindgen_ty_2__bindgen_ty_1>,
    pub source: Source,
    pub length: u64,
    pub sent_bytes: u64,
    pub stage: Stage,
}

pub enum Source {
    Inline(Vec<u8>),
    Registered(Vec<ibv_sge>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    Posted,
    DelayedUntil(Instant),
    /// It goes to the peer, and completes as the peer replies.
    Travelling,
    /// It goes to the peer, but the reply is taken as lost.
    Doomed,
    /// It goes no further, and fails once those before it have completed.
    Failed(ibv_wc_status),
}

impl SendQueue {
    pub fn new(limits: ibv_qp_cap, signals_all: bool) -> Self {
        Self { limits, signals_all, posted: 0, freed: 0, requests: VecDeque::new(), in_flight: 0 }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.limits, self.signals_all);
    }

    /// # Safety
    ///
    /// If the request is inline, `spans` must be readable.
    pub unsafe fn post(&mut self, request: &ibv_send_wr, spans: &[ibv_sge]) -> Result<()> {
        let ibv_qp_cap { max_send_wr, max_send_sge, max_inline_data, .. } = self.limits;
        let flags = request.send_flags;
        let known = IBV_SEND_FENCE | IBV_SEND_SIGNALED | IBV_SEND_SOLICITED | IBV_SEND_INLINE;
        require!(flags & !known == 0, "the send flags {flags:#x} are not supported");
        require!(spans.len() <= max_send_sge as usize, "{} gather entries", spans.len());
        require!(
            self.posted - self.freed < u64::from(max_send_wr),
            else Errno::NOMEM,
            "a send queue of {max_send_wr} overran"
        );
        let target = match request.opcode {
            IBV_WR_SEND => None,
            // SAFETY: the opcode says that this is the member in use.
            IBV_WR_RDMA_WRITE => Some(unsafe { request.wr.rdma }),
            other => return violation!(Errno::INVAL, "the opcode {other} is not supported"),
        };
        let length = spans.iter().map(|span| u64::from(span.length)).sum();
        let spans = spans.iter().filter(|span| span.length > 0);
        let source = if flags & IBV_SEND_INLINE == 0 {
            Source::Registered(spans.copied().collect())
        } else {
            require!(
                length <= u64::from(max_inline_data),
                "{length} inline bytes are above the limit of {max_inline_data}"
            );
            let pieces = spans.map(|span| {
                // SAFETY: the caller vouches for the spans of an inline request.
                unsafe { std::slice::from_raw_parts(span.addr as *const u8, span.length as usize) }
            });
            INLINE.add(1);
            Source::Inline(pieces.collect::<Vec<_>>().concat())
        };

        let is_signalled = self.signals_all || flags & IBV_SEND_SIGNALED != 0;
        SIGNALLED.add(is_signalled.into());
        if target.is_some() {
            WRITES.add(1);
            WRITTEN_BYTES.add(length);
        } else {
            SENDS.add(1);
        }
        self.posted += 1;
        self.requests.push_back(Request {
            id: request.wr_id,
            serial: self.posted,
            is_signalled,
            is_solicited: flags & IBV_SEND_SOLICITED != 0,
            target,
            source,
            length,
            sent_bytes: 0,
            stage: Stage::Posted,
        });
        Ok(())
    }
}

impl Request {
    /// The address and the length of the next contiguous bytes to send.
    pub fn unsent(&self) -> (u64, u64) {
        let left = self.length - self.sent_bytes;
        let spans = match &self.source {
            Source::Inline(bytes) => return (bytes.as_ptr() as u64 + self.sent_bytes, left),
            Source::Registered(spans) => spans,
        };
        let mut skipped = self.sent_bytes;
        for span in spans {
            match skipped.checked_sub(span.length.into()) {
                Some(rest) => skipped = rest,
                None => return (span.addr + skipped, left.min(u64::from(span.length) - skipped)),
            }
        }
        (0, 0)
    }
}
