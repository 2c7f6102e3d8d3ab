//! Operations that all ranks of a world call together.
//!
//! A rank whose collective fails tells every other which rank is to blame, in place of the messages
//! that it would have sent. So a rank that waits for a dead one only indirectly gets its error too,
//! while one that dies after doing its part fails nobody.

use bytemuck::Pod;

use crate::group::GATHERING;
use crate::{ANY_TAG, Channel, Deadline, Error, Peer, Result, Tag, World};

const STEP: Tag = 0;
const FAILURE: Tag = 1;

/// The rank to blame, and how it ended.
type Blame = [u64; 2];
const DIED: u64 = 0;
const CLOSED: u64 = 1;
const LOST: u64 = 2;

impl World {
    /// Returns once every rank has called it. After one failure, every later call fails.
    pub fn barrier(&self) -> Result<()> {
        if let Some(error) = self.collective_failure().get() {
            return Err(error.clone());
        }
        self.disseminate().inspect_err(|error| self.spread(error))
    }

    /// After round k, a rank has heard from the 2^k before it, directly or not.
    fn disseminate(&self) -> Result<()> {
        let (rank, size) = (self.rank(), self.size());
        let mut distance = 1;
        while distance < size {
            let wrap = |rank: usize| if rank < size { rank } else { rank - size };
            let (next, previous) = (wrap(rank + distance), wrap(rank + size - distance));
            let sent = self.collective_channel(next).send(STEP, &());
            sent.map_err(|error| self.root_cause(next).unwrap_or(error))?;
            self.hear_from(previous, Deadline::Never)?;
            distance *= 2;
        }
        Ok(())
    }

    /// Every rank's value, by rank. After round k, a rank has those of the 2^k from itself on.
    pub(crate) fn allgather<T: Pod>(&self, own: T) -> Result<Vec<T>> {
        let (rank, size) = (self.rank(), self.size());
        let mut values = vec![own; size];
        for distance in (0..).map(|round| 1 << round).take_while(|&distance| distance < size) {
            let (known, rest) = values.split_at_mut(distance);
            let count = distance.min(rest.len());
            let [to, from] = [size - distance, distance]
                .map(|shift| self.receiver(GATHERING, (rank + shift) % size));
            Channel(to).sendrecv(STEP, &known[..count], &from, STEP, &mut rest[..count])?;
        }
        values.rotate_right(rank);
        Ok(values)
    }

    #[inline]
    fn hear_from(&self, rank: usize, deadline: Deadline) -> Result<()> {
        let mut blame = Blame::default();
        let status =
            self.collective_channel(rank).recv_into_deadline(ANY_TAG, &mut blame, deadline)?;
        let peer = Peer::Rank(blame[0] as usize);
        match (status.tag, blame[1]) {
            (STEP, _) => Ok(()),
            (_, LOST) => Err(Error::PeerLost { peer }),
            (_, how) => Err(Error::Closed { peer, clean: how != DIED }),
        }
    }

    /// A rank that has left may have said, before it did, that another was to blame.
    fn root_cause(&self, rank: usize) -> Option<Error> {
        let error =
            std::iter::repeat_with(|| self.hear_from(rank, Deadline::Now)).find_map(Result::err);
        error.filter(|error| matches!(error, Error::Closed { .. } | Error::PeerLost { .. }))
    }

    #[cold]
    fn spread(&self, error: &Error) {
        self.collective_failure().get_or_init(|| error.clone());
        let blame: Blame = match *error {
            Error::Closed { peer: Peer::Rank(rank), clean } => {
                [rank as u64, if clean { CLOSED } else { DIED }]
            }
            Error::PeerLost { peer: Peer::Rank(rank) }
            | Error::Unreachable { peer: Peer::Rank(rank), .. } => [rank as u64, LOST],
            _ => [self.rank() as u64, CLOSED],
        };
        for rank in (0..self.size()).filter(|&rank| rank != self.rank()) {
            let channel = self.collective_channel(rank);
            if let (Ok(mut engine), Ok(label)) = (channel.endpoint.engine(), channel.label(FAILURE))
            {
                engine.send_and_forget(rank, label, bytemuck::bytes_of(&blame));
            }
        }
    }
}
