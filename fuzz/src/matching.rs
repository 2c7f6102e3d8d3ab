//! Sequences of operations on three ranks, against the model of matching.
//!
//! Ranks 1 and 2 send, and rank 0 does the rest. The input also says when each rank makes progress, so
//! a receive or a cancel can meet a message at any stage of its way.

#[path = "../../tests/suite/conformance/model.rs"]
mod model;

use arbitrary::{Arbitrary, Unstructured};
use model::{Message, Model, Pattern};
use nearwire::fuzzing::Rank;
use nearwire::{ANY_TAG, Buffer, Error, Receiver, Request, Result, Status};

use crate::Size;

#[derive(Arbitrary, Debug)]
enum Operation {
    Send {
        is_second: bool,
        tag: bool,
        size: Size,
        form: Form,
    },
    Post(Wish),
    Receive(Wish),
    Probe(Wish),
    /// Waits for a posted receive if it has a message, and cancels it if not.
    Finish(u8),
    Progress(u8),
}

#[derive(Arbitrary, Clone, Copy, Debug)]
enum Form {
    Private,
    Shared,
    Loan,
}

#[derive(Arbitrary, Clone, Copy, Debug)]
struct Wish {
    is_second: Option<bool>,
    tag: Option<bool>,
    capacity: Option<Size>,
}

impl Wish {
    fn pattern(self) -> Pattern {
        Pattern {
            source: self.is_second.map(|is_second| 1 + usize::from(is_second)),
            tag: self.tag.map_or(ANY_TAG, Into::into),
            capacity: self.capacity.map_or(270_000, Size::bytes),
        }
    }
}

fn contents(message: Message) -> Vec<u8> {
    let period: Vec<_> = (0..251).map(|index| (index + message.number) as u8).collect();
    let mut bytes = period.repeat(message.len.div_ceil(251));
    bytes.truncate(message.len);
    bytes
}

fn check(message: Message, capacity: usize, received: Result<(Status, Vec<u8>)>) {
    match received {
        Err(Error::TooLong { len, .. }) if message.len > capacity => assert_eq!(len, message.len),
        received => {
            let (status, bytes) = received.unwrap();
            assert_eq!(
                (status.source, status.tag, status.bytes),
                (message.source, message.tag, message.len)
            );
            assert!(bytes[..status.bytes] == contents(message), "{message:?} has the wrong bytes");
        }
    }
}

#[derive(Default)]
struct Run {
    ranks: Vec<Rank>,
    model: Model,
    private: Vec<Request<Vec<u8>>>,
    shared: Vec<Request<Buffer<u8>>>,
    receives: Vec<Request<Vec<u8>>>,
    /// The one rank whose messages may be on their way. Two would race.
    sender: Option<usize>,
}

impl Run {
    /// Lets all ranks run until there is an answer.
    fn until<T>(&self, mut answer: impl FnMut() -> Option<T>) -> T {
        let step = |_| answer().or_else(|| (self.ranks.iter().for_each(Rank::progress), None).1);
        (0..1000).find_map(step).expect("the ranks are stuck")
    }

    /// Returns once every message that has been sent has reached rank 0's queues.
    fn settle(&mut self) {
        const LAST: u32 = 9;
        if let Some(sender) = self.sender.take() {
            let mark = self.ranks[sender].world.channel(0).unwrap().isend(LAST, ()).unwrap();
            let marks = self.ranks[0].world.channel(sender).unwrap();
            // An any-tag receive would take the mark, so the model sees it too.
            let message = Message { source: sender, tag: LAST, len: 0, number: 0 };
            self.model.arrive(message);
            let pattern = Pattern { source: Some(sender), tag: LAST, capacity: 0 };
            if self.model.receive(pattern).is_some() {
                self.until(|| marks.try_recv::<u8>(LAST).unwrap());
            } else {
                let taker = self.model.posted.iter().rposition(|(_, met)| {
                    met.is_some_and(|met| (met.tag, met.source) == (LAST, sender))
                });
                self.until(|| self.receives[taker.unwrap()].test().then_some(()));
            }
            mark.wait().unwrap();
        }
    }

    fn receiver(&self, pattern: Pattern) -> Receiver {
        let world = &self.ranks[0].world;
        pattern.source.map_or(world.any(), |rank| Receiver::clone(&world.channel(rank).unwrap()))
    }

    fn send(&mut self, message: Message, form: Form) -> Result<()> {
        if self.sender != Some(message.source) {
            self.settle();
        }
        self.sender = Some(message.source);
        self.model.arrive(message);
        let (root, bytes) = (self.ranks[message.source].world.channel(0)?, contents(message));
        match form {
            Form::Private => self.private.push(root.isend(message.tag, bytes)?),
            Form::Shared => {
                let mut buffer = root.alloc(message.len)?;
                buffer.copy_from_slice(&bytes);
                self.shared.push(root.isend(message.tag, buffer)?);
            }
            Form::Loan => self.until(|| {
                let mut loan = root.loan(message.len).unwrap();
                loan.copy_from_slice(&bytes);
                loan.try_send(message.tag).ok()
            }),
        }
        Ok(())
    }

    fn look(&mut self, pattern: Pattern, is_probe: bool) -> Result<()> {
        let (from, whole) = (self.receiver(pattern), Pattern { capacity: usize::MAX, ..pattern });
        let Some(message) = self.model.probe(pattern) else {
            self.settle();
            assert_eq!(from.try_probe(pattern.tag)?, None);
            return Ok(());
        };
        let status = self.until(|| from.try_probe(pattern.tag).unwrap());
        assert_eq!(
            (status.source, status.tag, status.bytes),
            (message.source, message.tag, message.len)
        );
        if !is_probe {
            self.model.receive(whole);
            let view = self.until(|| from.try_recv::<u8>(pattern.tag).unwrap());
            check(message, usize::MAX, Ok((view.status(), view.to_vec())));
        }
        Ok(())
    }

    fn finish(&mut self, index: usize) {
        if self.model.posted[index].1.is_none() {
            self.settle();
        }
        let ((pattern, met), request) =
            (self.model.posted.remove(index), self.receives.remove(index));
        let Some(message) = met else {
            return assert!(matches!(request.cancel().map_err(Error::from), Err(Error::Cancelled)));
        };
        self.until(|| request.test().then_some(()));
        check(message, pattern.capacity, request.wait().map_err(Error::from));
    }

    fn apply(&mut self, number: usize, operation: Operation) -> Result<()> {
        match operation {
            Operation::Send { is_second, tag, size, form } => {
                self.send(
                    Message {
                        source: 1 + usize::from(is_second),
                        tag: tag.into(),
                        len: size.bytes(),
                        number,
                    },
                    form,
                )?;
            }
            Operation::Post(wish) => {
                let pattern = wish.pattern();
                let met = self.model.receive(pattern);
                self.model.posted.push((pattern, met));
                self.receives
                    .push(self.receiver(pattern).irecv(pattern.tag, vec![0; pattern.capacity])?);
            }
            Operation::Receive(wish) => self.look(wish.pattern(), false)?,
            Operation::Probe(wish) => self.look(wish.pattern(), true)?,
            Operation::Finish(_) if self.receives.is_empty() => {}
            Operation::Finish(index) => self.finish(usize::from(index) % self.receives.len()),
            Operation::Progress(rank) => self.ranks[usize::from(rank) % 3].progress(),
        }
        Ok(())
    }
}

pub fn run(data: &[u8]) {
    let mut run = Run { ranks: Rank::job(3, &crate::config()).unwrap(), ..Run::default() };
    for (number, operation) in
        crate::sequence(&mut Unstructured::new(data), 120).into_iter().enumerate()
    {
        run.apply(number, operation).unwrap();
    }
    while !run.receives.is_empty() {
        run.finish(0);
    }
    for _ in 0..=run.model.unmatched.len() {
        run.look(Pattern { source: None, tag: ANY_TAG, capacity: 0 }, false).unwrap();
    }
    run.until(|| {
        (run.private.iter().all(Request::test) && run.shared.iter().all(Request::test))
            .then_some(())
    });
    assert!(run.private.drain(..).all(|send| send.wait().is_ok()));
    assert!(run.shared.drain(..).all(|send| send.wait().is_ok()));
}
