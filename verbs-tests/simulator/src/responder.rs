//! The half of a queue pair that takes in the requests of its peer.

use rustix::io::Errno;
use rustix::net::RecvFlags;

use crate::adapter::{Adapter, BURST, Task};
use crate::counters::RNR_WAITS;
use crate::ffi::*;
use crate::memory::Access;
use crate::packet::{Greeting, Header};
use crate::queue_pair::QueuePair;
use crate::settings::SETTINGS;
use crate::simulator::Resources;
use crate::socket::Socket;
use crate::violation::report;

/// Why a packet does not land.
enum Refusal {
    NoReceive,
    /// The queue pair fails. `remote` is for the request, and `local` for the receive it took.
    Fatal {
        remote: ibv_wc_status,
        local: ibv_wc_status,
    },
}

const TOO_LONG: Refusal =
    Refusal::Fatal { remote: IBV_WC_REM_INV_REQ_ERR, local: IBV_WC_LOC_LEN_ERR };
const BAD_TARGET: Refusal =
    Refusal::Fatal { remote: IBV_WC_REM_ACCESS_ERR, local: IBV_WC_LOC_ACCESS_ERR };
const BAD_RECEIVE: Refusal =
    Refusal::Fatal { remote: IBV_WC_REM_OP_ERR, local: IBV_WC_LOC_PROT_ERR };

impl QueuePair {
    /// Keeps `socket` if hardware would accept packets from its other end, and could reply.
    pub fn admit(&mut self, greeting: &Greeting, mut socket: Socket) {
        let own = &self.attributes;
        let is_connected = matches!(own.state, IBV_QPS_RTR | IBV_QPS_RTS)
            && own.peer == greeting.source
            && greeting.route.reaches(&own.route)
            && own.route.reaches(&greeting.route);
        if !is_connected {
            return;
        }
        if greeting.first_psn != own.receive_psn {
            let (sent, expected) = (greeting.first_psn, own.receive_psn);
            report(format_args!("the peer's sq_psn is {sent}, but rq_psn is {expected}"));
        } else if greeting.path_mtu != own.path_mtu {
            // Each end's is within its own port's, so equal ones are within both.
            let (theirs, ours) = (128 << greeting.path_mtu, 128 << own.path_mtu);
            report(format_args!("the peer's path MTU is {theirs}, but this end's is {ours}"));
        } else {
            socket.hand_to(Task::Respond(self.number));
            self.incoming = Some(socket);
        }
    }

    pub fn respond(&mut self, resources: &mut Resources, adapter: &mut Adapter) {
        if let Some(socket) = self.incoming.take()
            && self.take_packets(&socket, resources, adapter)
        {
            self.incoming = Some(socket);
        }
    }

    /// Gives whether the socket is of further use. A reply fails only if nobody is left to read it.
    fn take_packets(
        &mut self,
        socket: &Socket,
        resources: &mut Resources,
        adapter: &mut Adapter,
    ) -> bool {
        for _ in 0..BURST {
            // The packet stays in the socket until it has somewhere to land.
            let header: Header = match socket.receive(RecvFlags::PEEK) {
                Ok(header) => header,
                Err(error) => return error == Errno::AGAIN,
            };
            match self.land(header, socket, resources) {
                Ok(()) if header.is_last() => {
                    let _ = socket.send(&IBV_WC_SUCCESS);
                    let is_solicited = header.has(Header::SOLICITED);
                    self.complete_receive(Ok(header.request_length), is_solicited, resources);
                }
                Ok(()) => {}
                Err(Refusal::NoReceive) if header.has(Header::WAITS_FOR_RECEIVE) => {
                    RNR_WAITS.add((!std::mem::replace(&mut self.is_starved, true)).into());
                    resources.receive_queues.held(self.receive_queue).starved.insert(self.number);
                    // On hardware it is the sender that tries again, so the send ends with it.
                    return !socket.peer_has_hung_up();
                }
                Err(Refusal::NoReceive) => {
                    let _ = socket.send(&IBV_WC_RNR_RETRY_EXC_ERR);
                    return false;
                }
                Err(Refusal::Fatal { remote, local }) => {
                    let _ = socket.send(&remote);
                    self.complete_receive(Err(local), false, resources);
                    self.enter_error(resources);
                    return false;
                }
            }
        }
        adapter.schedule(Task::Respond(self.number));
        true
    }

    fn land(
        &mut self,
        header: Header,
        socket: &Socket,
        resources: &mut Resources,
    ) -> Result<(), Refusal> {
        require!(
            header.request_length <= SETTINGS.largest_message,
            else TOO_LONG,
            "an arriving request of {} bytes is above max_msg_sz", header.request_length
        );
        let (start, refusal) = match header.has(Header::WRITE) {
            true => (self.target_of_write(&header, resources)?, BAD_TARGET),
            false => (self.target_of_send(&header, resources)?, BAD_RECEIVE),
        };
        // An empty request may name any address at all.
        let address = if header.request_length == 0 { 0 } else { start + u64::from(header.offset) };
        // SAFETY: the whole request lies in a region that is registered for this write, and the
        // lock keeps it so.
        match unsafe { socket.receive_packet(header, address) } {
            Ok(()) => Ok(()),
            Err(error) => violation!(refusal, "cannot receive at {address:#x}: {error}"),
        }
    }

    fn target_of_write(&self, header: &Header, resources: &Resources) -> Result<u64, Refusal> {
        require!(
            self.attributes.access & IBV_ACCESS_REMOTE_WRITE != 0,
            else BAD_TARGET,
            "a write to a queue pair that forbids remote writes"
        );
        let (addr, length) = (header.remote_address, header.request_length);
        let span = ibv_sge { addr, length, lkey: header.remote_key };
        resources.regions.check(self.domain, span, Access::RemoteWrite).map_err(|_| BAD_TARGET)?;
        Ok(addr)
    }

    fn target_of_send(
        &mut self,
        header: &Header,
        resources: &mut Resources,
    ) -> Result<u64, Refusal> {
        let queue = resources.receive_queues.held(self.receive_queue);
        self.landing = self.landing.or_else(|| queue.receives.pop_front());
        let buffer = self.landing.ok_or(Refusal::NoReceive)?.buffer;
        self.is_starved = false;
        require!(
            header.request_length <= buffer.length,
            else TOO_LONG,
            "a send of {} bytes met a receive of {}", header.request_length, buffer.length
        );
        let checked = resources.regions.check(queue.domain, buffer, Access::LocalWrite);
        checked.map(|()| buffer.addr).map_err(|_| BAD_RECEIVE)
    }
}
