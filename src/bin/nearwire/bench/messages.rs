//! The timed loops between two ranks.

use std::fmt;
use std::hint::black_box;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use nearwire::{Channel, Tag, Transport};
use serde::Serialize;

use super::report::{Latency, Row};
use crate::size::Size;

const DATA: Tag = 0;
const CONTROL: Tag = 1;
/// The leader tells the other rank how many steps come next, about this often.
const BATCH_TIME: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Path {
    /// `send` and `recv_into`, on private memory.
    Copy,
    /// `loan` and `recv`.
    Loan,
    /// `send` and `recv_into`, on `alloc` buffers.
    Alloc,
}

#[derive(Clone, Copy, Serialize)]
pub struct Case {
    pub path: Path,
    /// Whether the sender writes, and the receiver reads, every byte of every message.
    pub touched: bool,
    pub bytes: usize,
}

impl Case {
    pub fn series(&self) -> String {
        let path = format!("{:?}", self.path).to_lowercase();
        format!("{path}, {}touched", if self.touched { "" } else { "un" })
    }

    /// Both ranks call this. The leader gets the result.
    pub fn measure(
        self,
        channel: &Channel,
        is_leader: bool,
        time: Duration,
    ) -> Result<Option<Row>> {
        let (mut private, mut shared);
        let (outgoing, incoming) = if self.path == Path::Alloc {
            shared = (channel.alloc(self.bytes)?, channel.alloc(self.bytes)?);
            (&mut shared.0[..], &mut shared.1[..])
        } else {
            private = (vec![1; self.bytes], vec![1; self.bytes]);
            (&mut private.0[..], &mut private.1[..])
        };
        let mut end = End { case: self, channel, outgoing, incoming, value: 0 };
        if !is_leader {
            end.follow(|end| end.receive().and_then(|()| end.send()))?;
            end.follow(End::receive)?;
            return Ok(None);
        }
        let latency = end.time_round_trips(time / 2)?;
        let messages_per_second = end.time_stream(time / 2)?;
        let is_moved = self.touched
            || self.path != Path::Loan
            || channel.transport() != Transport::SharedMemory;
        let bytes_per_second = is_moved.then_some(messages_per_second * self.bytes as f64);
        Ok(Some(Row { case: self, latency_ns: latency, messages_per_second, bytes_per_second }))
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, {}", self.series(), Size(self.bytes))
    }
}

struct End<'a> {
    case: Case,
    channel: &'a Channel,
    outgoing: &'a mut [u8],
    incoming: &'a mut [u8],
    value: u64,
}

fn produce(bytes: &mut [u8], value: u64) {
    let (words, rest) = bytes.as_chunks_mut();
    words.iter_mut().zip(value..).for_each(|(word, value)| *word = value.to_ne_bytes());
    rest.iter_mut().for_each(|byte| *byte = value as u8);
}

fn consume(bytes: &[u8]) {
    let (words, rest) = bytes.as_chunks();
    let sum = words.iter().fold(0, |sum, word| sum ^ u64::from_ne_bytes(*word));
    black_box(rest.iter().fold(sum, |sum, &byte| sum ^ u64::from(byte)));
}

impl End<'_> {
    #[inline(always)]
    fn send(&mut self) -> nearwire::Result<()> {
        self.value += 1;
        if self.case.path == Path::Loan {
            let mut loan = self.channel.loan(self.case.bytes)?;
            if self.case.touched {
                produce(&mut loan, self.value);
            }
            return loan.send(DATA);
        }
        if self.case.touched {
            produce(self.outgoing, self.value);
        }
        self.channel.send(DATA, self.outgoing)
    }

    #[inline(always)]
    fn receive(&mut self) -> nearwire::Result<()> {
        let message;
        let bytes: &[u8] = if self.case.path == Path::Loan {
            message = self.channel.recv(DATA)?;
            &message
        } else {
            self.channel.recv_into(DATA, self.incoming)?;
            self.incoming
        };
        if self.case.touched {
            consume(bytes);
        }
        Ok(())
    }

    fn follow(&mut self, mut step: impl FnMut(&mut Self) -> nearwire::Result<()>) -> Result<()> {
        while let steps @ 1.. = self.channel.recv::<u64>(CONTROL)?[0] {
            (0..steps).try_for_each(|_| step(self))?;
            self.channel.send(CONTROL, &())?;
        }
        Ok(())
    }

    /// Runs batches for `time`, the first tenth as a warm-up. Returns the steps a second after it.
    fn lead(
        &mut self,
        time: Duration,
        mut batch: impl FnMut(&mut Self, u64, bool) -> Result<()>,
    ) -> Result<f64> {
        let (began, mut steps) = (Instant::now(), 2u64);
        let (mut counted, mut spent, mut is_warm) = (0, Duration::ZERO, false);
        while counted == 0 || began.elapsed() < time {
            self.channel.send(CONTROL, &steps)?;
            let start = Instant::now();
            batch(self, steps, is_warm)?;
            self.channel.recv_into(CONTROL, &mut ())?;
            let taken = start.elapsed();
            if is_warm {
                (counted, spent) = (counted + steps, spent + taken);
            }
            is_warm = began.elapsed() > time / 10;
            steps *= if taken < BATCH_TIME.min(time / 20) { 2 } else { 1 };
        }
        self.channel.send(CONTROL, &0u64)?;
        Ok(counted as f64 / spent.as_secs_f64())
    }

    fn time_round_trips(&mut self, time: Duration) -> Result<Latency> {
        let mut round_trips = Histogram::<u64>::new_with_max(u64::MAX / 2, 3)?;
        self.lead(time, |end, steps, is_warm| {
            let mut previous = None;
            for _ in 0..steps {
                end.send()?;
                // The clock is read while the message is on its way, and so adds nothing to it.
                let now = Instant::now();
                if let Some(previous) = previous.replace(now).filter(|_| is_warm) {
                    round_trips.saturating_record((now - previous).as_nanos() as u64);
                }
                end.receive()?;
            }
            Ok(())
        })?;
        let one_way = |quantile| round_trips.value_at_quantile(quantile) as f64 / 2.0;
        Ok(Latency {
            median: one_way(0.5),
            p99: one_way(0.99),
            p99_9: one_way(0.999),
            samples: round_trips.len(),
        })
    }

    fn time_stream(&mut self, time: Duration) -> Result<f64> {
        self.lead(time, |end, steps, _| Ok((0..steps).try_for_each(|_| end.send())?))
    }
}
