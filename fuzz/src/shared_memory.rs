//! A local peer that forges frames, writes arbitrary bytes to the rings, the bell and both heaps, and
//! dies. Its victim may get any messages and any errors, but must not crash or hang.

use arbitrary::{Arbitrary, Unstructured};
use nearwire::fuzzing::{Rank, decode};
use nearwire::{ANY_TAG, Buffer, Deadline, Request, Result};
use rustix::fs::{SeekFrom, seek};

use crate::Size;

const VICTIM: usize = 0;
const ROGUE: usize = 1;

#[derive(Arbitrary, Debug)]
enum Step {
    Send { tag: bool, size: Size, from_heap: bool },
    Loan { tag: bool, size: Size },
    Post { tag: bool, size: Size, to_heap: bool },
    Receive { size: Size, in_place: bool },
    Cancel(u8),
    Progress,
}

#[derive(Arbitrary, Debug)]
enum Mischief {
    /// The first field names a transfer: the first few requests are numbered from 2^32 + 1.
    Forge { kind: u8, tag: bool, id: u8, fields: [Number; 2] },
    /// Changes one of the words of a segment that are in use, or one near it.
    Scribble { in_own_segment: bool, place: u16, distance: i8, value: Number, is_flip: bool },
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Number {
    Any(u64),
    Bit(u8),
    Size(Size),
}

impl Number {
    fn value(self) -> u64 {
        match self {
            Self::Any(value) => value,
            Self::Bit(bit) => 1 << (bit % 64),
            Self::Size(size) => size.bytes() as u64,
        }
    }
}

struct Side<'a> {
    rank: &'a Rank,
    private: Vec<Request<Vec<u8>>>,
    shared: Vec<Request<Buffer<u8>>>,
}

impl Side<'_> {
    fn take(&mut self, step: &Step) -> Result<()> {
        let world = &self.rank.world;
        let other = world.channel(VICTIM + ROGUE - world.rank())?;
        match *step {
            Step::Send { tag, size, from_heap: true } => {
                self.shared.push(other.isend(tag.into(), world.alloc(size.bytes())?)?)
            }
            Step::Send { tag, size, .. } => {
                self.private.push(other.isend(tag.into(), vec![0; size.bytes()])?)
            }
            Step::Loan { tag, size } => other.loan::<u8>(size.bytes())?.try_send(tag.into())?,
            Step::Post { tag, size, to_heap: true } => {
                self.shared.push(other.irecv(tag.into(), world.alloc(size.bytes())?)?)
            }
            Step::Post { tag, size, .. } => {
                self.private.push(other.irecv(tag.into(), vec![0; size.bytes()])?)
            }
            Step::Receive { in_place: true, .. } => {
                let message = world.any().try_recv::<u8>(ANY_TAG)?;
                std::hint::black_box(
                    message.map(|message| [message.first().copied(), message.last().copied()]),
                );
            }
            Step::Receive { size, .. } => {
                other.try_recv_into(ANY_TAG, &mut vec![0u8; size.bytes()])?;
            }
            Step::Cancel(index) if usize::from(index) < self.private.len() => {
                drop(self.private.remove(index.into()).cancel())
            }
            Step::Cancel(_) => drop(self.shared.pop().map(Request::cancel)),
            Step::Progress => self.rank.progress(),
        }
        Ok(())
    }
}

/// The offsets of the segment's words that are not zero.
fn words_in_use(rank: &Rank) -> Vec<u64> {
    let (mut offsets, mut page, mut start) = (Vec::new(), [0u64; 512], 0);
    while let Ok(data) = seek(&rank.segment, SeekFrom::Data(start)) {
        rustix::io::pread(&rank.segment, bytemuck::cast_slice_mut::<_, u8>(&mut page), data)
            .unwrap();
        offsets.extend(
            (data..).step_by(8).zip(page).filter(|(_, word)| *word != 0).map(|(offset, _)| offset),
        );
        // Payloads are zeroes, so a page with nothing is the start of a long run of such.
        start = if offsets.last() >= Some(&data) {
            data + 4096
        } else {
            seek(&rank.segment, SeekFrom::Hole(data)).unwrap().min(data + (64 << 10))
        };
    }
    offsets
}

fn commit(ranks: &[Rank], in_use: &[Vec<u64>; 2], mischief: &Mischief) {
    match *mischief {
        Mischief::Forge { kind, tag, id, fields: [a, b] } => {
            let head = u64::from(tag) << 32 | u64::from(64 + kind % 10) << 4;
            let fields = [1 << 32 | u64::from(id % 8), a.value(), b.value()];
            ranks[ROGUE].forge(VICTIM, decode(head, fields).unwrap());
        }
        Mischief::Scribble { in_own_segment, place, distance, value, is_flip } => {
            let (segment, in_use) =
                (&ranks[usize::from(in_own_segment)].segment, &in_use[usize::from(in_own_segment)]);
            let near = in_use.get(usize::from(place) % in_use.len().max(1)).unwrap_or(&0);
            let (offset, mut word) =
                (near.saturating_add_signed(i64::from(distance / 8) * 8), [0; 8]);
            if rustix::io::pread(segment, &mut word, offset) == Ok(8) {
                let new = value.value() ^ if is_flip { u64::from_ne_bytes(word) } else { 0 };
                rustix::io::pwrite(segment, &new.to_ne_bytes(), offset).unwrap();
            }
        }
    }
}

pub fn run(data: &[u8]) {
    let mut data = Unstructured::new(data);
    let [honest, mischiefs, afterwards] =
        [24, 8, 12].map(|most| data.int_in_range(0..=most).unwrap());
    let ranks = Rank::job(2, &crate::config().set("heap_limit", "64m").unwrap()).unwrap();
    let mut sides = [VICTIM, ROGUE].map(|rank| Side {
        rank: &ranks[rank],
        private: Vec::new(),
        shared: Vec::new(),
    });
    for (is_rogue, step) in crate::sequence::<(bool, Step)>(&mut data, honest) {
        let _ = sides[usize::from(is_rogue)].take(&step);
    }

    let in_use = [VICTIM, ROGUE].map(|rank| words_in_use(&ranks[rank]));
    crate::sequence(&mut data, mischiefs)
        .iter()
        .for_each(|mischief| commit(&ranks, &in_use, mischief));
    // A peer that lives could keep its victim waiting for ever, by design, as one that is stopped does.
    ranks.iter().for_each(Rank::feign_death);
    let [mut victim, rogue] = sides;
    for step in crate::sequence(&mut data, afterwards) {
        let _ = victim.take(&step);
    }
    victim.rank.progress();
    for side in [victim, rogue] {
        side.private.into_iter().for_each(|request| drop(request.wait_deadline(Deadline::Now)));
        side.shared.into_iter().for_each(|request| drop(request.wait_deadline(Deadline::Now)));
    }
    ranks.iter().for_each(|rank| drop(rank.world.clone().close()));
}
