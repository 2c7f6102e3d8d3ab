//! Random sequences of operations, against the model of matching.
//!
//! Every rank draws the same sequences. Ranks 1 and 2 do the sends, and rank 0 the rest.
//! `PROPTEST_RNG_SEED` and `PROPTEST_CASES` choose other sequences, or more.

use nearwire::{ANY_TAG, Error, Receiver, Request, Result, Status, World};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use super::model::{Message, Model, Pattern};
use crate::harness::*;

const SIZES: [usize; 11] = [0, 8, 8, 8, 56, 57, 8192, 8193, 32_769, 40_000, 300_000];

#[derive(Clone, Copy, Debug)]
enum Operation {
    Send {
        message: Message,
        as_loan: bool,
    },
    Post(Pattern),
    Receive {
        pattern: Pattern,
        in_place: bool,
    },
    Probe(Pattern),
    /// Waits for a posted receive if it has a message, and cancels it if not.
    Finish(prop::sample::Index),
}

fn operation() -> impl Strategy<Value = Operation> {
    let size = || prop::sample::select(&SIZES[..]);
    let pattern = || {
        let tag = prop_oneof![3 => 0..3u32, 1 => Just(ANY_TAG)];
        (prop::option::of(1..3usize), tag, prop_oneof![3 => Just(300_000), 1 => size()])
            .prop_map(|(source, tag, capacity)| Pattern { source, tag, capacity })
    };
    let message = (1..3usize, 0..3u32, size(), any::<usize>())
        .prop_map(|(source, tag, len, number)| Message { source, tag, len, number });
    prop_oneof![
        6 => (message, any::<bool>()).prop_map(|(message, as_loan)| Operation::Send { message, as_loan }),
        3 => pattern().prop_map(Operation::Post),
        3 => (pattern(), any::<bool>()).prop_map(|(pattern, in_place)| Operation::Receive { pattern, in_place }),
        1 => pattern().prop_map(Operation::Probe),
        2 => any::<prop::sample::Index>().prop_map(Operation::Finish),
    ]
}

struct Run<'a> {
    world: &'a World,
    model: Model,
    sends: Vec<Request<Vec<u8>>>,
    receives: Vec<Request<Vec<u8>>>,
    /// The one rank whose messages may be on their way. Two would race.
    sender: Option<usize>,
}

fn check(message: Message, pattern: Pattern, received: Result<(Status, Vec<u8>)>) {
    if message.len > pattern.capacity {
        return assert_fails!(received, Error::TooLong { len, .. } if len == message.len);
    }
    let (status, buffer) = received.unwrap();
    assert_eq!((status.source, status.tag), (message.source, message.tag));
    assert_contents(&buffer[..status.bytes], message.number, message.len);
}

impl Run<'_> {
    /// Among three ranks, rank 0 hears from both others directly, and so after all that they sent.
    fn settle(&mut self) -> Result<()> {
        self.sender = None;
        // The second keeps the others from going on before rank 0 has heard.
        self.world.barrier().and_then(|()| self.world.barrier())
    }

    /// `None` on the ranks that send.
    fn receiver(&self, pattern: Pattern) -> Option<Receiver> {
        let named = |rank| Receiver::clone(&self.world.channel(rank).unwrap());
        (self.world.rank() == 0).then(|| pattern.source.map_or(self.world.any(), named))
    }

    fn send(&mut self, message: Message, as_loan: bool) -> Result<()> {
        if self.sender.is_some_and(|sender| sender != message.source) {
            self.settle()?;
        }
        self.sender = Some(message.source);
        self.model.arrive(message);
        if self.world.rank() != message.source {
            return Ok(());
        }
        let (root, bytes) = (self.world.channel(0)?, contents(message.number, message.len));
        if !as_loan {
            return root.isend(message.tag, bytes).map(|send| self.sends.push(send));
        }
        let mut loan = root.loan(message.len)?;
        loan.copy_from_slice(&bytes);
        loan.send(message.tag)
    }

    fn expect_nothing(&mut self, pattern: Pattern) -> Result<()> {
        self.settle()?;
        if let Some(from) = self.receiver(pattern) {
            assert_eq!(from.try_probe(pattern.tag)?, None);
            assert!(from.try_recv::<u8>(pattern.tag)?.is_none());
        }
        self.settle()
    }

    fn receive(&mut self, mut pattern: Pattern, in_place: bool) -> Result<()> {
        if in_place {
            pattern.capacity = usize::MAX;
        }
        let Some(message) = self.model.receive(pattern) else {
            return self.expect_nothing(pattern);
        };
        let Some(from) = self.receiver(pattern) else { return Ok(()) };
        let received = if in_place {
            from.recv(pattern.tag).map(|view| (view.status(), view.to_vec()))
        } else {
            let mut buffer = vec![0; pattern.capacity];
            from.recv_into(pattern.tag, &mut buffer).map(|status| (status, buffer))
        };
        check(message, pattern, received);
        Ok(())
    }

    fn finish(&mut self, index: usize) -> Result<()> {
        let (pattern, met) = self.model.posted.remove(index);
        let request = (self.world.rank() == 0).then(|| self.receives.remove(index));
        match (met, request) {
            (Some(message), Some(request)) => {
                check(message, pattern, request.wait().map_err(Error::from))
            }
            (None, Some(request)) => assert_fails!(request.cancel(), Error::Cancelled),
            (_, None) => {}
        }
        if met.is_none() { self.settle() } else { Ok(()) }
    }

    fn apply(&mut self, operation: Operation) -> Result<()> {
        match operation {
            Operation::Send { message, as_loan } => self.send(message, as_loan)?,
            Operation::Receive { pattern, in_place } => self.receive(pattern, in_place)?,
            Operation::Post(pattern) => {
                let met = self.model.receive(pattern);
                self.model.posted.push((pattern, met));
                if let Some(from) = self.receiver(pattern) {
                    self.receives.push(from.irecv(pattern.tag, vec![0; pattern.capacity])?);
                }
            }
            Operation::Probe(pattern) => {
                match (self.model.probe(pattern), self.receiver(pattern)) {
                    (None, _) => self.expect_nothing(pattern)?,
                    (Some(Message { source, tag, len, .. }), Some(from)) => {
                        let status = from.probe(pattern.tag)?;
                        assert_eq!((status.source, status.tag, status.bytes), (source, tag, len));
                    }
                    (Some(_), None) => {}
                }
            }
            Operation::Finish(_) if self.model.posted.is_empty() => {}
            Operation::Finish(index) => self.finish(index.index(self.model.posted.len()))?,
        }
        Ok(())
    }

    fn drain(mut self) -> Result<()> {
        while !self.model.posted.is_empty() {
            self.finish(0)?;
        }
        for _ in 0..=self.model.unmatched.len() {
            self.receive(Pattern { source: None, tag: ANY_TAG, capacity: 0 }, true)?;
        }
        self.sends.into_iter().try_for_each(|send| Ok(send.wait().map(drop)?))
    }
}

#[test]
fn random_operations_match_as_the_model_does() {
    job(3).run_everywhere(|world| {
        // The ranks could not agree on how to shrink a sequence that fails at only one of them.
        let mut config =
            Config { max_shrink_iters: 0, failure_persistence: None, ..Config::default() };
        config.cases = effort(config.cases as usize * 4).min(config.cases as usize) as u32;
        if config.rng_seed == RngSeed::Random {
            config.rng_seed = RngSeed::Fixed(2027);
        }
        let outcome =
            TestRunner::new(config).run(&prop::collection::vec(operation(), ..80), |operations| {
                let (model, sends, receives) = Default::default();
                let mut run = Run { world: &world, model, sends, receives, sender: None };
                operations.into_iter().try_for_each(|operation| run.apply(operation))?;
                Ok(run.drain()?)
            });
        outcome.unwrap();
        Ok(())
    });
}
