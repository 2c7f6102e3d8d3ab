//! One copy straight between the two programs' buffers, shared between their cores.
//!
//! A side reaches the other's buffer through its own mapping if that is in the heap, and through
//! the kernel if it is private. The kernel may refuse at any time. The copy is then abandoned, and
//! the engine streams the message instead.

use std::ops::Range;
use std::time::Duration;

use super::segment::Address;
use super::{Block, Freight, Shm, View};
use crate::claims::{Claim, Claims, MAX_PIECES, Reach, Side};
use crate::sys::mapping::Mapped;
use crate::sys::region::Region;
use crate::transport::{Content, Counters, Fault, Frame, Label, Place, TransferId, Way};

/// Bounds how long one side can keep the other, or its own other peers, waiting.
const LARGEST_PIECE: usize = 512 << 10;
/// Below this, telling the sender where to help takes longer than its help saves.
const SMALLEST_SHARED_COPY: usize = 32 << 10;
/// As that, where the receiver copies in user space and the sender would need the kernel.
const SMALLEST_UNEVEN_COPY: usize = 256 << 10;
const IN_HEAP: u64 = 1 << 63;

impl Place {
    fn in_heap(self) -> Option<Address> {
        (self.address & IN_HEAP != 0).then_some(Address(self.address & !IN_HEAP))
    }
}

/// What keeps the claims' block from being reused.
enum Hold {
    Sender(Block),
    Receiver { _view: View },
}

/// One side's part in a copy. End it with [`Shm::end_copy`].
pub struct DirectCopy {
    claims: Mapped<Claims>,
    hold: Hold,
    len: usize,
    piece_len: usize,
    /// The other side's buffer. A sender learns it only if it is asked to help.
    theirs: Option<Place>,
}

pub enum Step {
    /// A piece was copied, up to this offset.
    Copied(usize),
    /// A piece was copied, and it was the last of all.
    Completed,
    /// The rest is the other side's.
    NoneLeft,
    Abandoned,
}

impl DirectCopy {
    fn new(claims: Mapped<Claims>, hold: Hold, len: usize, theirs: Option<Place>) -> Self {
        let parts = if len < SMALLEST_SHARED_COPY { 1 } else { 2 };
        let piece_len = len.div_ceil(parts).clamp(1, LARGEST_PIECE).next_multiple_of(64);
        Self { claims, hold, len, piece_len, theirs }
    }

    fn side(&self) -> Side {
        match self.hold {
            Hold::Sender(_) => Side::Sender,
            Hold::Receiver { .. } => Side::Receiver,
        }
    }

    fn pieces(&self) -> u64 {
        self.len.div_ceil(self.piece_len) as u64
    }

    /// Lets the sender help, by copying to `destination`.
    pub fn help(&mut self, destination: Place) {
        self.theirs = Some(destination);
    }
}

impl Shm {
    pub fn is_in_heap(&self, region: &Region) -> bool {
        self.heap.store.find(region.address(), region.len()).is_some()
    }

    fn place_of(&self, region: &Region) -> Place {
        let in_heap = self.heap.store.find(region.address(), region.len());
        let address = in_heap.map_or(region.address() as u64, |address| address.0 | IN_HEAP);
        Place { address, key: 0 }
    }

    pub fn kernel_copy_works(&mut self, peer: usize) -> bool {
        self.kernel_copy_allowed
            && self.links[peer].as_mut().is_some_and(|link| {
                *link.kernel_copy_works.get_or_insert_with(|| link.identity.is_reachable())
            })
    }

    /// Offers `source` for the peer to copy. [`Self::has_room`] must have allowed a bare frame.
    pub fn offer_direct(
        &mut self,
        peer: usize,
        label: Label,
        id: TransferId,
        source: &Region,
    ) -> Result<DirectCopy, Fault> {
        let mut block = self.allocate_staging(size_of::<Claims>())?;
        block.bytes_mut()[..size_of::<Claims>()].fill(0);
        let claims = block.memory.bytes.span().overlay(0).expect("blocks are aligned");
        let (len, way) = (source.len(), Way::Direct(self.place_of(source)));
        let offer = Frame::Offer { label, id, len, way };
        self.push_frame(peer, offer, Freight::in_block(&block, size_of::<Claims>(), 1));
        Ok(DirectCopy::new(claims, Hold::Sender(block), len, None))
    }

    /// The receiver's part in the copy that an offer of `len` bytes at `source` proposes.
    pub fn join_copy(payload: Content, source: Place, len: usize) -> Result<DirectCopy, Fault> {
        if let Content::Shared(view) = payload
            && let Some(claims) = view.span.overlay(0)
            && (1..=MAX_PIECES as usize * LARGEST_PIECE).contains(&len)
        {
            return Ok(DirectCopy::new(claims, Hold::Receiver { _view: view }, len, Some(source)));
        }
        Err(Fault::broken("a malformed offer"))
    }

    /// Where the sender should help to copy to, if that is worth asking for.
    pub fn place_to_share(&self, copy: &DirectCopy, destination: &Region) -> Option<Place> {
        let place = self.place_of(destination);
        let smallest = match (copy.theirs?.in_heap(), place.in_heap()) {
            (_, None) if !self.kernel_copy_allowed => return None,
            (Some(_), None) => SMALLEST_UNEVEN_COPY,
            _ => SMALLEST_SHARED_COPY,
        };
        (copy.len >= smallest).then_some(place)
    }

    /// Claims one piece and lets `transfer` copy it. That is given the range and a way to do so.
    fn copy_piece(
        &mut self,
        peer: usize,
        copy: &DirectCopy,
        transfer: impl FnOnce(Range<usize>, Route) -> bool,
    ) -> Step {
        let (side, pieces) = (copy.side(), copy.pieces());
        let Some(mut route) = copy.theirs.and_then(|place| self.route(peer, place, copy.len))
        else {
            return if side == Side::Sender { Step::NoneLeft } else { Step::Abandoned };
        };
        let start = match copy.claims.claim(side, pieces) {
            Claim::Piece(index) => index as usize * copy.piece_len,
            Claim::NoneLeft => return Step::NoneLeft,
            Claim::Abandoned => return Step::Abandoned,
        };
        let end = copy.len.min(start + copy.piece_len);
        let by_kernel = matches!(route, Route::Kernel(..));
        route.narrow(start..end);
        if !transfer(start..end, route) {
            copy.claims.fail(side, pieces);
            self.links[peer].iter_mut().for_each(|link| link.kernel_copy_works = Some(false));
            return Step::Abandoned;
        }
        self.count(peer, |counters| {
            let counter =
                if by_kernel { &mut counters.kernel_copied } else { &mut counters.heap_copied };
            *counter += (end - start) as u64;
        });
        if copy.claims.finish(side, pieces) { Step::Completed } else { Step::Copied(end) }
    }

    fn route(&mut self, peer: usize, place: Place, len: usize) -> Option<Route> {
        if let Some(address) = place.in_heap() {
            return self.links[peer].as_ref()?.remote.span(address, len).ok().map(Route::Mapped);
        }
        // The pid of a dead peer may already be another process's.
        let is_usable = self.ending_by_now(peer).is_none() && self.kernel_copy_works(peer);
        Some(Route::Kernel(
            self.links[peer].as_ref().filter(|_| is_usable)?.identity,
            place.address,
        ))
    }

    /// Copies one piece from the sender, to the bytes that `destination` gives for its range.
    pub fn pull<'a>(
        &mut self,
        peer: usize,
        copy: &DirectCopy,
        destination: impl FnOnce(Range<usize>) -> &'a mut [u8],
    ) -> Step {
        self.copy_piece(peer, copy, |range, route| match route {
            Route::Kernel(process, address) => process.read(address, destination(range)),
            Route::Mapped(span) => {
                crate::sys::copy(destination(range), span.published());
                true
            }
        })
    }

    /// Copies one piece of `source` to the receiver.
    pub fn push_piece(&mut self, peer: usize, copy: &DirectCopy, source: &[u8]) -> Step {
        self.copy_piece(peer, copy, |range, route| match route {
            Route::Kernel(process, address) => process.write(address, &source[range]),
            Route::Mapped(span) => span.write_part(0, &source[range]).is_some(),
        })
    }

    /// Ends our part. On return the peer is not touching our buffer, and will not again.
    pub fn end_copy(&mut self, peer: usize, copy: DirectCopy) -> Reach {
        let reach = copy.claims.abandon(copy.pieces());
        while copy.claims.is_busy(copy.side().other()) && !self.has_gone(peer) {
            std::thread::sleep(Duration::from_micros(100));
            self.look_for_deaths();
        }
        if let Hold::Sender(block) = copy.hold {
            self.heap.lend(peer, block);
        }
        reach
    }

    pub(super) fn count(&mut self, peer: usize, add: impl FnOnce(&mut Counters)) {
        if let Some(link) = &mut self.links[peer] {
            add(&mut link.counters);
        }
    }
}

/// How to reach the other side's buffer.
enum Route {
    Mapped(crate::sys::mapping::Span),
    Kernel(crate::sys::process::Identity, u64),
}

impl Route {
    fn narrow(&mut self, piece: Range<usize>) {
        match self {
            Self::Mapped(span) => {
                *span = span.part(piece.start, piece.len()).expect("a piece is within its copy");
            }
            Self::Kernel(_, address) => *address = address.wrapping_add(piece.start as u64),
        }
    }
}
