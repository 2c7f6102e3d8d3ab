//! Random traffic whose every message the receiver can predict, and so check.
//!
//! A seed gives the bursts of a [`Flow`]: how many messages, of what length, and with which bytes.
//! Each end draws its own way to send or receive each burst, with deadlines that withdraw messages.

use std::time::Duration;

use fastrand::Rng;
use nearwire::{ANY_TAG, Buffer, Channel, Error, Result, Status, Tag};

/// The most sends that are under way at once.
pub const WINDOW: usize = 8;
const THRESHOLDS: [usize; 11] =
    [16, 56, 256, 1 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10, 192 << 10, 256 << 10, 1 << 20];

/// One direction of a channel, at either of its ends.
pub struct Flow {
    seed: u64,
    /// The same at both ends.
    bursts: Rng,
    ways: Rng,
    longest_burst: usize,
    /// The messages that have been sent or received.
    pub count: u64,
    /// The calls that have timed out, and were repeated.
    pub timeouts: u64,
}

struct Burst {
    count: usize,
    len: usize,
    tag: Tag,
}

/// Private and shared memory, of which one is empty.
fn rooms(channel: &Channel, len: usize, is_shared: bool) -> Result<(Vec<u8>, Buffer<u8>)> {
    let shared = if is_shared { len } else { 0 };
    Ok((vec![0; len - shared], channel.alloc(shared)?))
}

impl Flow {
    /// Both ends pass the same seed and length, and one of them `is_sender`.
    pub fn new(seed: u64, longest_burst: usize, is_sender: bool) -> Self {
        let ways = Rng::with_seed(!seed ^ u64::from(is_sender));
        Self { seed, bursts: Rng::with_seed(seed), ways, longest_burst, count: 0, timeouts: 0 }
    }

    /// Repeats a call while it times out, each time with twice as long.
    fn insist<T>(&mut self, mut call: impl FnMut(Duration) -> Result<T>) -> Result<T> {
        let mut patience = Duration::from_micros(self.ways.u64(1..200));
        loop {
            match call(patience) {
                Err(Error::Timeout { withdrawn: true, .. }) => patience *= 2,
                result => return result,
            }
            self.timeouts += 1;
        }
    }

    fn next_burst(&mut self) -> Burst {
        let random = &mut self.bursts;
        let len = match random.u8(..10) {
            ..6 => random.usize(..=56),
            6..9 => random.choice(THRESHOLDS).unwrap() + random.usize(..3) - 1,
            _ => random.usize(..100_000),
        };
        let most =
            if len <= 56 { self.longest_burst } else { (self.longest_burst * 8 / len).max(3) };
        Burst { count: random.usize(1..=most), len, tag: random.u32(..3) }
    }

    /// The words of message `number`.
    fn words(&self, number: u64) -> impl Iterator<Item = [u8; 8]> + use<> {
        let first = (self.seed ^ number).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (0..).map(move |index: u64| first.wrapping_add(index).to_ne_bytes())
    }

    fn fill(&self, number: u64, bytes: &mut [u8]) {
        let ((whole, rest), mut words) = (bytes.as_chunks_mut(), self.words(number));
        whole.iter_mut().zip(&mut words).for_each(|(place, word)| *place = word);
        rest.copy_from_slice(&words.next().unwrap()[..rest.len()]);
    }

    fn accept(&mut self, burst: &Burst, status: Status, buffer: &[u8]) {
        let ((whole, rest), mut words) =
            (buffer[..status.bytes].as_chunks(), self.words(self.count));
        let is_right = whole
            .iter()
            .zip(&mut words)
            .fold(true, |is_right, (found, word)| is_right & (*found == word))
            && words.next().unwrap().starts_with(rest)
            && (status.bytes, status.tag) == (burst.len, burst.tag);
        assert!(
            is_right,
            "assertion: message {} of flow {} is wrong: {status:?}",
            self.count, self.seed
        );
        self.count += 1;
    }

    /// Sends the next burst. Tells `on_sent` the count whenever a send has completed.
    pub fn send(&mut self, to: &Channel, mut on_sent: impl FnMut(u64)) -> Result<()> {
        let Burst { count, len, tag } = self.next_burst();
        let way = self.ways.u8(..if count < 100 { 12 } else { 11 });
        let window = if matches!(way, 8 | 9) { WINDOW.min(count) } else { 1 };
        let (mut private, mut shared) = rooms(to, window * len, way % 2 == 1)?;
        let room = if way % 2 == 1 { &mut shared[..] } else { &mut private };
        let end = self.count + count as u64;
        while self.count < end {
            let batch = window.min((end - self.count) as usize);
            (0..batch).for_each(|index| {
                self.fill(self.count + index as u64, &mut room[index * len..][..len])
            });
            let data = &room[..len];
            match way {
                ..4 => to.send(tag, data)?,
                4 | 5 => self.insist(|patience| to.send_deadline(tag, data, patience))?,
                6 => match to.try_send(tag, data) {
                    Err(Error::Full { .. }) => to.send(tag, data)?,
                    result => result?,
                },
                7 | 10 => {
                    let mut loan = to.loan(len)?;
                    loan.copy_from_slice(data);
                    loan.send(tag)?;
                }
                8 | 9 => to.scope(|scope| {
                    (0..batch).try_for_each(|index| {
                        scope.isend(to, tag, &room[index * len..][..len]).map(drop)
                    })
                })?,
                _ => to.ssend(tag, data)?,
            }
            self.count += batch as u64;
            on_sent(self.count);
        }
        Ok(())
    }

    /// Receives and checks the next burst. Returns how many messages that has.
    pub fn receive(&mut self, from: &Channel) -> Result<usize> {
        let burst = self.next_burst();
        let (way, capacity) = (self.ways.u8(..10), burst.len + self.ways.usize(..4) / 3 * 100);
        let tag = if self.ways.u8(..4) == 0 { ANY_TAG } else { burst.tag };
        let (mut private, mut shared) = rooms(from, capacity, way % 2 == 1)?;
        let buffer = if way % 2 == 1 { &mut shared[..] } else { &mut private };
        for _ in 0..burst.count {
            let status = match way {
                ..4 => from.recv_into(tag, buffer)?,
                4 | 5 => self.insist(|patience| from.recv_into_deadline(tag, buffer, patience))?,
                6 | 7 => from.scope(|scope| Ok(scope.irecv(from, tag, &mut *buffer)?.wait()?.0))?,
                _ => {
                    let message = from.recv(tag)?;
                    self.accept(&burst, message.status(), &message);
                    continue;
                }
            };
            self.accept(&burst, status, buffer);
        }
        Ok(burst.count)
    }
}
