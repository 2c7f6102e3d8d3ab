//! Queue pairs, and how their work completes. `requester` and `responder` move their data.

use crate::completions::{Completion, Frees};
use crate::ffi::*;
use crate::objects::{Handle, Published};
use crate::ports::Device;
use crate::receive_queue::Receive;
use crate::requester::Link;
use crate::send_queue::SendQueue;
use crate::simulator::Resources;
use crate::socket::Socket;
use crate::transitions::Attributes;

pub struct QueuePair {
    pub published: Published<ibv_qp>,
    pub number: u32,
    pub device: &'static Device,
    pub domain: Handle,
    pub send_completions: Handle,
    pub receive_completions: Handle,
    pub receive_queue: Handle,
    pub attributes: Attributes,
    pub send_queue: SendQueue,
    pub outgoing: Link,
    pub incoming: Option<Socket>,
    /// The receive that the arriving send has taken.
    pub landing: Option<Receive>,
    /// Whether the arriving send is already counted in `rnr_waits`.
    pub is_starved: bool,
}

impl QueuePair {
    /// Completes the oldest request, if there is one.
    pub fn complete_request(&mut self, status: ibv_wc_status, resources: &mut Resources) {
        let Some(request) = self.send_queue.requests.pop_front() else { return };
        self.send_queue.in_flight = self.send_queue.in_flight.saturating_sub(1);
        let outcome = match status {
            IBV_WC_SUCCESS if !request.is_signalled => return,
            IBV_WC_SUCCESS if request.target.is_some() => Ok((IBV_WC_RDMA_WRITE, 0)),
            IBV_WC_SUCCESS => Ok((IBV_WC_SEND, 0)),
            failure => Err(failure),
        };
        let completion = Completion {
            request_id: request.id,
            queue_pair: self.number,
            outcome,
            is_solicited: false,
            frees: Frees::Requests(request.serial),
        };
        resources.completions.add(self.send_completions, completion);
    }

    /// Completes the receive in `landing`, if there is one, with a length or a failure.
    pub fn complete_receive(
        &mut self,
        outcome: Result<u32, ibv_wc_status>,
        is_solicited: bool,
        resources: &mut Resources,
    ) {
        let Some(receive) = self.landing.take() else { return };
        let completion = Completion {
            request_id: receive.id,
            queue_pair: self.number,
            outcome: outcome.map(|length| (IBV_WC_RECV, length)),
            is_solicited,
            frees: Frees::Receive(self.receive_queue),
        };
        resources.completions.add(self.receive_completions, completion);
    }

    /// Enters ERR and flushes. Receives still in the shared queue stay there for the others.
    pub fn enter_error(&mut self, resources: &mut Resources) {
        self.attributes.state = IBV_QPS_ERR;
        self.disconnect();
        while !self.send_queue.requests.is_empty() {
            self.complete_request(IBV_WC_WR_FLUSH_ERR, resources);
        }
        self.complete_receive(Err(IBV_WC_WR_FLUSH_ERR), false, resources);
    }

    /// Enters RESET, forgetting all work and all completions not yet polled.
    pub fn reset(&mut self, resources: &mut Resources) {
        self.attributes = Attributes::default();
        self.disconnect();
        self.send_queue.clear();
        let mut lost_receives = u32::from(self.landing.take().is_some());
        for queue in [self.send_completions, self.receive_completions] {
            resources.completions.queues.held(queue).entries.retain(|completion| {
                let is_own = completion.queue_pair == self.number;
                lost_receives += u32::from(is_own && matches!(completion.frees, Frees::Receive(_)));
                !is_own
            });
        }
        resources.receive_queues.held(self.receive_queue).occupied -= lost_receives;
    }

    fn disconnect(&mut self) {
        self.outgoing = Link::Unopened;
        self.incoming = None;
        self.is_starved = false;
    }
}
