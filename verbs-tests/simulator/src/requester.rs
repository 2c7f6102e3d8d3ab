//! The half of a queue pair that executes its send queue.

use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::RecvFlags;

use crate::adapter::{Adapter, BURST, RETRY_INTERVAL, Task};
use crate::ffi::*;
use crate::memory::{Access, Regions};
use crate::objects::Handle;
use crate::packet::{Greeting, Header, LARGEST_PAYLOAD};
use crate::queue_pair::QueuePair;
use crate::send_queue::{Request, Source, Stage};
use crate::settings::SETTINGS;
use crate::simulator::Resources;
use crate::socket::Socket;

/// So few requests are in flight that their replies always fit in the socket, even while this
/// process is stopped.
const WINDOW: usize = 64;

/// Stands for all the retries that hardware makes.
const PATIENCE: Duration = Duration::from_millis(50);

const RETRY_FOR_EVER: u8 = 7;

pub enum Link {
    Unopened,
    Open(Socket),
    /// Nobody answers, which only a request can find out.
    Lost {
        give_up_at: Option<Instant>,
    },
}

/// Applies the settings `delay` and `break`.
pub struct Mishaps {
    executed: u64,
    random: fastrand::Rng,
}

impl Default for Mishaps {
    fn default() -> Self {
        Self { executed: 0, random: fastrand::Rng::with_seed(SETTINGS.seed) }
    }
}

impl Mishaps {
    /// Starts `request`, unless it has started or has to wait longer.
    fn start(&mut self, request: &mut Request) {
        if request.stage == Stage::Posted {
            let delay = Duration::from_micros(self.random.u64(..=SETTINGS.longest_delay_micros));
            request.stage = Stage::DelayedUntil(Instant::now() + delay);
        }
        if !matches!(request.stage, Stage::DelayedUntil(time) if time <= Instant::now()) {
            return;
        }
        self.executed += 1;
        request.stage = if SETTINGS.broken_request != Some(self.executed) {
            Stage::Travelling
        } else if SETTINGS.broken_request_is_delivered {
            Stage::Doomed
        } else if request.target.is_some() {
            request.length /= 2;
            Stage::Doomed
        } else {
            Stage::Failed(IBV_WC_RETRY_EXC_ERR)
        };
    }
}

impl QueuePair {
    pub fn advance_requests(
        &mut self,
        resources: &mut Resources,
        adapter: &mut Adapter,
        mishaps: &mut Mishaps,
    ) {
        let outcome = self.take_replies(resources).and_then(|()| {
            if self.send_queue.requests.is_empty() {
                return Ok(());
            }
            self.open_link(adapter);
            self.transmit(&resources.regions, adapter, mishaps)?;
            self.time_out(adapter)
        });
        if let Err(status) = outcome {
            self.complete_request(status, resources);
            self.enter_error(resources);
        }
    }

    /// An error, here and below, is the status of the oldest request.
    fn take_replies(&mut self, resources: &mut Resources) -> Result<(), ibv_wc_status> {
        while let Link::Open(socket) = &self.outgoing {
            let oldest = self.send_queue.requests.front().map(|request| request.stage);
            match socket.receive(RecvFlags::empty()) {
                Ok(_) if oldest == Some(Stage::Doomed) => return Err(IBV_WC_RETRY_EXC_ERR),
                Ok(IBV_WC_SUCCESS) => self.complete_request(IBV_WC_SUCCESS, resources),
                Ok(failure) => return Err(failure),
                Err(Errno::AGAIN) => break,
                Err(_) => self.outgoing = Link::Lost { give_up_at: None },
            }
        }
        Ok(())
    }

    fn open_link(&mut self, adapter: &mut Adapter) {
        let Link::Unopened = self.outgoing else { return };
        let greeting = Greeting {
            source: self.number,
            destination: self.attributes.peer,
            route: self.attributes.route,
            path_mtu: self.attributes.path_mtu,
            first_psn: self.attributes.send_psn,
        };
        match adapter.connect(&greeting) {
            Ok(socket) => self.outgoing = Link::Open(socket),
            // The peer lives, but its backlog is full.
            Err(Errno::AGAIN) => {
                adapter.schedule_at(Instant::now() + RETRY_INTERVAL, Task::Request(self.number));
            }
            Err(_) => self.outgoing = Link::Lost { give_up_at: None },
        }
    }

    fn transmit(
        &mut self,
        regions: &Regions,
        adapter: &mut Adapter,
        mishaps: &mut Mishaps,
    ) -> Result<(), ibv_wc_status> {
        let Link::Open(socket) = &mut self.outgoing else { return Ok(()) };
        let (queue, task) = (&mut self.send_queue, Task::Request(self.number));
        for _ in 0..BURST {
            let next = queue.in_flight;
            if next == WINDOW || next > 0 && queue.requests[next - 1].stage == Stage::Doomed {
                return Ok(());
            }
            let Some(request) = queue.requests.get_mut(next) else { return Ok(()) };
            mishaps.start(request);
            match request.stage {
                Stage::DelayedUntil(time) => {
                    adapter.schedule_at(time, task);
                    return Ok(());
                }
                Stage::Failed(status) => return if next == 0 { Err(status) } else { Ok(()) },
                _ => {}
            }
            let waits = self.attributes.rnr_retry == RETRY_FOR_EVER;
            let sent = check(request, self.domain, regions)
                .and_then(|()| send_next_packet(request, waits, socket));
            match sent {
                Ok(true) => queue.in_flight += usize::from(request.sent_bytes == request.length),
                Ok(false) => return Ok(()),
                Err(status) => request.stage = Stage::Failed(status),
            }
        }
        adapter.schedule(task);
        Ok(())
    }

    fn time_out(&mut self, adapter: &mut Adapter) -> Result<(), ibv_wc_status> {
        // A timeout of zero means none.
        if let Link::Lost { give_up_at } = &mut self.outgoing
            && self.attributes.timeout != 0
        {
            let time = *give_up_at.get_or_insert(Instant::now() + PATIENCE);
            if time <= Instant::now() {
                return Err(IBV_WC_RETRY_EXC_ERR);
            }
            adapter.schedule_at(time, Task::Request(self.number));
        }
        Ok(())
    }
}

fn check(request: &Request, domain: Handle, regions: &Regions) -> Result<(), ibv_wc_status> {
    require!(
        request.length <= SETTINGS.largest_message.into(),
        else IBV_WC_LOC_LEN_ERR,
        "a request of {} bytes is above max_msg_sz", request.length
    );
    let Source::Registered(spans) = &request.source else { return Ok(()) };
    let checked = spans.iter().try_for_each(|&span| regions.check(domain, span, Access::LocalRead));
    checked.map_err(|_| IBV_WC_LOC_PROT_ERR)
}

/// Gives `false` if the socket is full or closed. It wakes the adapter again in either case.
fn send_next_packet(
    request: &mut Request,
    waits_for_receive: bool,
    socket: &mut Socket,
) -> Result<bool, ibv_wc_status> {
    let (address, contiguous) = request.unsent();
    let payload_length = contiguous.min(LARGEST_PAYLOAD);
    let target = request.target.unwrap_or_default();
    let flag = |is_set, flag| if is_set { flag } else { 0 };
    let header = Header {
        remote_address: target.remote_addr,
        remote_key: target.rkey,
        request_length: request.length as u32,
        offset: request.sent_bytes as u32,
        payload_length: payload_length as u32,
        flags: flag(request.target.is_some(), Header::WRITE)
            | flag(request.is_solicited, Header::SOLICITED)
            | flag(waits_for_receive, Header::WAITS_FOR_RECEIVE),
    };
    match socket.send_packet(header, address) {
        Ok(()) => {
            request.sent_bytes += payload_length;
            Ok(true)
        }
        Err(Errno::AGAIN | Errno::PIPE | Errno::CONNRESET) => Ok(false),
        Err(error) => violation!(IBV_WC_LOC_PROT_ERR, "cannot send from {address:#x}: {error}"),
    }
}
