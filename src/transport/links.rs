//! The engine's view of its peers: each call goes to the transport that has that peer.

use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

use super::net::Net;
use super::pins::SMALLEST_PINNED;
use super::shm::{Block, Card, DirectCopy, Lane, Polls, Shm, Step};
use super::verbs::{Progress, Window, Write};
use super::{Content, Counters, Fault, Frame, Front, Label, Place, TransferId, Transport, Whole};
use crate::Result;
use crate::claims::Reach;
use crate::sys::region::Region;

#[derive(Default)]
struct Route {
    /// Its link in shared memory. `None` if the peer is remote.
    local: Option<usize>,
    is_stalled: bool,
    /// What is counted here, and what its transport had counted when it disconnected.
    counters: Counters,
    /// Set once it has disconnected.
    last_transport: Option<Transport>,
}

pub struct Links {
    pub shm: Shm,
    /// Only an endpoint that may have a remote peer has one.
    pub net: Option<Box<Net>>,
    routes: Vec<Route>,
    /// The peer of each link in shared memory.
    local_peers: Vec<usize>,
}

/// The link in shared memory, or the network.
enum Via<'a> {
    Shm(&'a mut Shm, usize),
    Net(&'a mut Net),
}

impl Links {
    pub fn new(shm: Shm) -> Self {
        Self { shm, net: None, routes: Vec::new(), local_peers: Vec::new() }
    }

    /// Starts a peer's route afresh. A remote peer must be added to [`Self::net`] too.
    pub fn add_route(&mut self, peer: usize, local: Option<usize>) {
        if self.routes.len() <= peer {
            self.routes.resize_with(peer + 1, Route::default);
        }
        self.routes[peer] = Route { local, ..Route::default() };
    }

    /// Links `peer` to the card's owner by vacant link number `link`. It knows us as `our_number`.
    pub fn add_local(
        &mut self,
        peer: usize,
        link: usize,
        card: Card,
        our_number: usize,
    ) -> Result<()> {
        self.shm.connect(link, card, our_number)?;
        self.local_peers.resize(self.local_peers.len().max(link + 1), 0);
        self.local_peers[link] = peer;
        self.add_route(peer, Some(link));
        Ok(())
    }

    #[inline(always)]
    pub fn is_local(&self, peer: usize) -> bool {
        self.routes[peer].local.is_some()
    }

    #[inline(always)]
    fn via(&mut self, peer: usize) -> Via<'_> {
        match self.routes[peer].local {
            Some(link) => Via::Shm(&mut self.shm, link),
            None => Via::Net(self.net.as_mut().expect("a remote peer has its network")),
        }
    }

    /// The network, if the peer is on it.
    #[inline]
    pub fn remote(&mut self, peer: usize) -> Option<&mut Net> {
        self.net.as_deref_mut().filter(|_| self.routes[peer].local.is_none())
    }

    pub fn transport(&mut self, peer: usize) -> Transport {
        let last = self.routes[peer].last_transport;
        self.remote(peer)
            .map_or(Transport::SharedMemory, |net| last.unwrap_or_else(|| net.transport(peer)))
    }

    #[inline(always)]
    pub fn is_on_socket(&mut self, peer: usize) -> bool {
        self.net.is_some() && self.transport(peer) == Transport::Tcp
    }

    pub fn counters(&mut self, peer: usize) -> Counters {
        self.routes[peer].counters
            + match self.via(peer) {
                Via::Shm(shm, link) => shm.counters(link),
                Via::Net(net) => net.counters(peer),
            }
    }

    /// Lets go of the peer. False if that may have lost something that was sent.
    pub fn disconnect(&mut self, peer: usize) -> bool {
        self.routes[peer].counters = self.counters(peer);
        self.routes[peer].last_transport = Some(self.transport(peer));
        match self.via(peer) {
            Via::Shm(shm, link) => {
                shm.disconnect(link);
                true
            }
            Via::Net(net) => net.disconnect(peer),
        }
    }

    /// Moves into `peers` those that may have news. Poll each, and [`Self::revisit`] any not emptied.
    #[inline]
    pub fn take_active(&mut self, peers: &mut Vec<usize>) {
        self.shm.take_active(peers);
        if let Some(net) = &mut self.net {
            peers.iter_mut().for_each(|link| *link = self.local_peers[*link]);
            net.take_active(peers);
            self.free_spent();
        }
    }

    fn free_spent(&mut self) {
        while let Some(block) = self.net.as_mut().and_then(|net| net.take_spent()) {
            self.shm.free(block);
        }
    }

    pub fn revisit(&mut self, peer: usize) {
        match self.via(peer) {
            Via::Shm(shm, link) => shm.revisit(link),
            Via::Net(net) => net.revisit(peer),
        }
    }

    /// Whether a wait must make a full pass, rather than poll just one peer.
    #[inline(always)]
    pub fn needs_pass(&self) -> bool {
        self.net.as_ref().is_some_and(|net| net.needs_pass())
    }

    /// Sleeps until there may be news, or for `timeout`. May return early.
    pub fn sleep(&mut self, timeout: Option<Duration>) {
        match self.net.as_mut().map(|net| net.prepare_to_sleep()) {
            None => self.shm.sleep(timeout, None),
            Some(Some((sockets, limit))) => {
                self.shm.sleep(timeout.into_iter().chain(limit).min(), Some(sockets.as_fd()))
            }
            Some(None) => {}
        }
    }

    /// For the handles of `peer`, which may be any number.
    #[inline]
    pub fn lane(&self, peer: usize) -> Rc<Lane> {
        self.shm.lane(self.routes.get(peer).and_then(|route| route.local)).clone()
    }

    #[inline(always)]
    fn if_local(&mut self, peer: usize, act: impl FnOnce(&mut Shm, usize)) {
        if let Some(link) = self.routes[peer].local {
            act(&mut self.shm, link)
        }
    }

    /// As a handle would, for a caller that has the engine instead.
    #[inline(always)]
    pub fn send_by_lane(&self, peer: usize, label: Label, bytes: &[u8]) -> bool {
        self.shm.lane(self.routes[peer].local).send(label, bytes, true, || self.notify(peer))
    }

    #[inline(always)]
    pub fn receive_by_lane(&self, peer: usize, label: Label, buffer: &mut [u8]) -> bool {
        self.shm.lane(self.routes[peer].local).await_message(label, buffer)
    }

    /// Tells a local peer of a frame that went by its lane.
    #[cold]
    pub fn notify(&self, peer: usize) {
        self.routes[peer].local.inspect(|&link| self.shm.notify(link));
    }

    #[inline]
    pub fn open_inbound_lane(&mut self, peer: usize, polls: impl FnOnce(u32) -> Polls) {
        self.if_local(peer, |shm, link| shm.open_inbound_lane(link, polls));
    }

    #[inline]
    pub fn close_outbound_lane(&mut self, peer: usize) {
        self.if_local(peer, |shm, link| shm.close_outbound_lane(link));
    }
}

/// Sending. [`Self::has_room`] must have allowed each frame.
impl Links {
    /// Whether a frame that carries `len` bytes can be sent now.
    #[inline(always)]
    pub fn has_room(&mut self, peer: usize, len: usize) -> Result<bool, Fault> {
        let has_room = match self.via(peer) {
            Via::Shm(shm, link) => shm.has_room(link, len),
            Via::Net(net) => net.has_room(peer, len),
        }?;
        self.note_room(peer, has_room);
        Ok(has_room)
    }

    #[inline(always)]
    fn note_room(&mut self, peer: usize, has_room: bool) {
        let route = &mut self.routes[peer];
        if route.is_stalled == has_room {
            route.is_stalled = !has_room;
            route.counters.stalls += u64::from(!has_room);
        }
    }

    /// Whether all that was sent has left this process. An error if the rest never will.
    #[inline(always)]
    pub fn is_flushed(&mut self, peer: usize) -> Result<bool, Fault> {
        self.remote(peer).map_or(Ok(true), |net| net.is_flushed(peer))
    }

    /// Sends a frame that carries nothing.
    pub fn send_bare(&mut self, peer: usize, frame: Frame) -> Result<(), Fault> {
        match self.via(peer) {
            Via::Shm(shm, link) => shm.send_bare(link, frame),
            Via::Net(net) => net.send(peer, frame, &[])?,
        }
        if let Frame::Offer { len, .. } = frame {
            self.routes[peer].counters.rendezvous.count(len);
        }
        Ok(())
    }

    /// Sends a copy of a whole message.
    #[inline(always)]
    pub fn send_copy(&mut self, peer: usize, label: Label, bytes: &[u8]) -> Result<(), Fault> {
        match self.via(peer) {
            Via::Shm(shm, link) => shm.send_copy(link, label, bytes),
            Via::Net(net) => net.send(peer, Frame::Message(label), bytes),
        }?;
        self.routes[peer].counters.eager.count(bytes.len());
        Ok(())
    }

    /// Sends a message that is already in a block.
    #[inline(always)]
    pub fn send_block(&mut self, peer: usize, label: Label, block: Block, len: usize) {
        self.routes[peer].counters.eager.count(len);
        match self.via(peer) {
            Via::Shm(shm, link) => shm.send_block(link, label, block, len),
            Via::Net(net) => {
                net.send_block(peer, label, block, len);
                self.free_spent();
            }
        }
    }

    /// Sends the start of `rest`, which lies at `offset` in its message. Returns how much, if any fit.
    pub fn send_data(
        &mut self,
        peer: usize,
        id: TransferId,
        offset: usize,
        rest: &[u8],
    ) -> Result<Option<usize>, Fault> {
        let sent = match self.via(peer) {
            Via::Shm(shm, link) => shm.send_data(link, id, offset, rest),
            Via::Net(net) => net.send_data(peer, id, offset, rest),
        }?;
        self.note_room(peer, sent.is_some());
        Ok(sent)
    }

    /// Whether a message that is small enough to stream unasked had better wait for its receiver.
    pub fn prefers_to_ask(&mut self, peer: usize, source: Option<&Region>) -> bool {
        match self.transport(peer) {
            Transport::SharedMemory => self.shm.is_congested(),
            Transport::Verbs => source.is_some_and(|source| {
                source.len() >= SMALLEST_PINNED && self.shm.is_in_heap(source)
            }),
            Transport::Tcp => false,
        }
    }
}

/// Receiving.
impl Links {
    /// If `is_fresh`, no pass has just looked for news.
    #[inline(always)]
    pub fn front(&mut self, peer: usize, is_fresh: bool) -> Front {
        match self.via(peer) {
            Via::Shm(shm, link) => shm.front(link),
            Via::Net(net) => net.front(peer, is_fresh),
        }
    }

    /// Whether the peer will send no more. What it sent before may still be on its way.
    #[inline]
    pub fn has_ended(&mut self, peer: usize) -> bool {
        match self.via(peer) {
            Via::Shm(shm, link) => shm.has_ended(link),
            Via::Net(net) => net.has_ended(peer),
        }
    }

    /// Takes the message that [`Self::front`] found, into a buffer of its length. On `None`,
    /// [`Self::receive`] will say what is wrong.
    #[inline(always)]
    pub fn copy_front(&mut self, peer: usize, message: Whole, buffer: &mut [u8]) -> Option<()> {
        match self.via(peer) {
            Via::Shm(shm, link) => shm.copy_front(link, message, buffer),
            Via::Net(net) => net.copy_front(peer, buffer),
        }
    }

    /// Takes the message that [`Self::front`] found, where it lies if it can stay there.
    #[inline(always)]
    pub fn view_front(&mut self, peer: usize, message: Whole) -> Result<Content, Fault> {
        match self.via(peer) {
            Via::Shm(shm, link) => shm.view_front(link, message),
            Via::Net(net) => net.view_front(peer, message),
        }
    }

    /// Moves what has come of the data that [`Self::front`] found, to a `target` of its length.
    pub fn read_data(&mut self, peer: usize, target: &mut [u8]) -> Result<usize, Fault> {
        match self.via(peer) {
            Via::Shm(shm, link) => shm.read_data(link, target).map(|()| target.len()),
            Via::Net(net) => Ok(net.read_data(peer, target)),
        }
    }

    /// The frame that [`Self::front`] left. [`Fault::Ended`] comes only after the peer's last.
    #[inline]
    pub fn receive(&mut self, peer: usize) -> Result<Option<(Frame, Content)>, Fault> {
        match self.via(peer) {
            Via::Shm(shm, link) => shm.receive(link),
            Via::Net(net) => net.receive(peer),
        }
    }
}

/// Direct copies, with a local peer.
impl Links {
    fn link(&self, peer: usize) -> usize {
        self.routes[peer].local.expect("a direct copy is with a local peer")
    }

    /// Offers `source` for the peer to copy, if it can reach that: always in the heap, and
    /// elsewhere only `by_kernel`.
    pub fn offer_direct(
        &mut self,
        peer: usize,
        label: Label,
        id: TransferId,
        source: &Region,
        by_kernel: bool,
    ) -> Result<Option<DirectCopy>, Fault> {
        let Via::Shm(shm, link) = self.via(peer) else { return Ok(None) };
        if !(shm.is_in_heap(source) || by_kernel && shm.kernel_copy_works(link)) {
            return Ok(None);
        }
        let copy = shm.offer_direct(link, label, id, source)?;
        self.routes[peer].counters.rendezvous.count(source.len());
        Ok(Some(copy))
    }

    pub fn pull<'a>(
        &mut self,
        peer: usize,
        copy: &DirectCopy,
        destination: impl FnOnce(std::ops::Range<usize>) -> &'a mut [u8],
    ) -> Step {
        self.shm.pull(self.link(peer), copy, destination)
    }

    pub fn push_piece(&mut self, peer: usize, copy: &DirectCopy, source: &[u8]) -> Step {
        self.shm.push_piece(self.link(peer), copy, source)
    }

    pub fn end_copy(&mut self, peer: usize, copy: DirectCopy) -> Reach {
        self.shm.end_copy(self.link(peer), copy)
    }
}

/// RDMA writes, with a remote peer. Where one cannot start, the message is streamed.
impl Links {
    pub fn expose(&mut self, peer: usize, target: &Region, len: usize) -> Option<(Window, Place)> {
        let net = self.net.as_mut().filter(|_| self.routes[peer].local.is_none())?;
        net.expose(peer, self.shm.pins(), target, len)
    }

    pub fn start_write(&mut self, peer: usize, source: &Region, target: Place) -> Option<Write> {
        let net = self.net.as_mut().filter(|_| self.routes[peer].local.is_none())?;
        net.start_write(peer, self.shm.pins(), source, target)
    }

    pub fn advance_write(&mut self, peer: usize, write: &mut Write) -> Progress {
        self.remote(peer).map_or(Progress::Failed, |net| net.advance_write(peer, write))
    }

    /// On return the adapter is not touching the window's memory, and will not again.
    pub fn take_back(&mut self, peer: usize, window: Window) {
        if let Some(net) = self.remote(peer) {
            net.take_back(peer, window)
        }
    }
}
