//! `nearwire check`: every rank sends to every rank by every protocol, and checks what it gets.

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use nearwire::{Buffer, Channel, Status, Tag, World};

/// Verifies content and order between all pairs of ranks. Run it under a launcher.
#[derive(clap::Args)]
pub struct Options {
    /// The size of the largest message
    #[arg(long, value_name = "SIZE", default_value = "300k", value_parser = nearwire::cli::parse_size)]
    largest: usize,
    /// How many times to go through all pairs
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
}

/// One tag for all, so that only their order tells the messages apart.
const DATA: Tag = 0;
const REPORT: Tag = 1;
/// Both sides of each size at which the protocol changes, large and small in turn.
const SIZES: [usize; 16] =
    [262_145, 0, 262_144, 1, 32_769, 56, 32_768, 57, 32_767, 256, 16_384, 257, 8193, 1000, 8192, 8];

pub fn check(options: &Options) -> Result<ExitCode> {
    let world = nearwire::init()?;
    let (rank, size) = (world.rank(), world.size());
    let mut checker = Checker::new(&world, options.largest)?;
    for round in 0..options.rounds {
        for shift in 0..size {
            let (to, from) = (
                world.channel((rank + shift) % size)?,
                world.channel((rank + size - shift) % size)?,
            );
            let mut pair = Pair {
                sent: Pattern::new(rank, to.peer(), round),
                expected: Pattern::new(from.peer(), rank, round),
                to,
                from,
            };
            checker.exchange(&mut pair).with_context(|| {
                format!(
                    "rank {rank}, sending to {} and receiving from {}",
                    pair.to.peer(),
                    pair.from.peer()
                )
            })?;
        }
    }
    report(&world, checker.bytes / size)?;
    Ok(ExitCode::SUCCESS)
}

/// The contents of one pair's messages, in which no two words are alike.
struct Pattern {
    pair: u64,
    message: u64,
}

impl Pattern {
    fn new(from: usize, to: usize, round: u32) -> Self {
        Self { pair: (from as u64) << 48 ^ (to as u64) << 28 ^ u64::from(round) << 8, message: 0 }
    }

    /// The words of the next message.
    fn next(&mut self) -> impl Iterator<Item = [u8; 8]> + use<> {
        const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
        self.message += 1;
        let start = (self.pair + self.message).wrapping_mul(ODD).rotate_left(32);
        (0u64..).map(move |index| start.wrapping_add(index.wrapping_mul(ODD)).to_le_bytes())
    }

    fn fill(&mut self, bytes: &mut [u8]) {
        let (mut words, (whole, rest)) = (self.next(), bytes.as_chunks_mut());
        whole.iter_mut().zip(&mut words).for_each(|(place, word)| *place = word);
        rest.iter_mut().zip(words.flatten()).for_each(|(place, byte)| *place = byte);
    }

    fn verify(&mut self, status: Status, bytes: &[u8]) -> Result<()> {
        let (mut words, (whole, rest)) = (self.next(), bytes.as_chunks::<8>());
        let (number, len) = (self.message, bytes.len());
        ensure!(
            status.bytes == len,
            "message {number} has {} bytes instead of {len}",
            status.bytes
        );
        let wrong_word = whole.iter().zip(&mut words).position(|(got, word)| *got != word);
        let wrong_rest = rest.iter().zip(words.flatten()).any(|(got, byte)| *got != byte);
        let wrong = wrong_word.or(wrong_rest.then_some(whole.len())).map(|word| word * 8);
        wrong.map_or(Ok(()), |at| {
            Err(anyhow::anyhow!("message {number} of {len} bytes is wrong from byte {at}"))
        })
    }
}

struct Pair {
    to: Channel,
    from: Channel,
    sent: Pattern,
    expected: Pattern,
}

struct Checker {
    sizes: Vec<usize>,
    outgoing: Vec<Vec<u8>>,
    incoming: Vec<Vec<u8>>,
    shared: [Buffer<u8>; 2],
    bytes: usize,
}

impl Checker {
    fn new(world: &World, largest: usize) -> Result<Self> {
        let shared = [world.alloc(largest)?, world.alloc(largest)?];
        let sizes: Vec<_> =
            SIZES.into_iter().filter(|&size| size < largest).chain([largest]).collect();
        let buffers = || sizes.iter().map(|&size| vec![0; size]).collect();
        Ok(Self { outgoing: buffers(), incoming: buffers(), shared, sizes, bytes: 0 })
    }

    fn exchange(&mut self, pair: &mut Pair) -> Result<()> {
        self.one_by_one(pair).context("blocking calls")?;
        self.all_at_once(pair).context("nonblocking calls")?;
        self.in_shared_memory(pair).context("loans and shared buffers")
    }

    fn one_by_one(&mut self, Pair { to, from, sent, expected }: &mut Pair) -> Result<()> {
        for (outgoing, incoming) in self.outgoing.iter_mut().zip(&mut self.incoming) {
            sent.fill(outgoing);
            expected.verify(to.sendrecv(DATA, outgoing, from, DATA, incoming)?, incoming)?;
            self.bytes += outgoing.len();
        }
        Ok(())
    }

    fn all_at_once(&mut self, Pair { to, from, sent, expected }: &mut Pair) -> Result<()> {
        self.outgoing.iter_mut().for_each(|outgoing| sent.fill(outgoing));
        let statuses: Vec<_> = to.scope(|scope| {
            let receives =
                self.incoming.iter_mut().map(|incoming| scope.irecv(from, DATA, incoming));
            let receives = receives.collect::<Result<Vec<_>, _>>()?;
            self.outgoing
                .iter()
                .try_for_each(|outgoing| scope.isend(to, DATA, outgoing).map(drop))?;
            receives.into_iter().map(|receive| Ok(receive.wait()?.0)).collect()
        })?;
        self.bytes += self.sizes.iter().sum::<usize>();
        statuses
            .into_iter()
            .zip(&self.incoming)
            .try_for_each(|(status, incoming)| expected.verify(status, incoming))
    }

    fn in_shared_memory(&mut self, Pair { to, from, sent, expected }: &mut Pair) -> Result<()> {
        let [outgoing, incoming] = &mut self.shared;
        // These two ways have no threshold among the large sizes.
        for &size in self.sizes.iter().filter(|&&size| size < 64 << 10).chain(self.sizes.last()) {
            let mut loan = to.loan::<u8>(size)?;
            sent.fill(&mut loan);
            loan.send(DATA)?;
            let message = from.recv::<u8>(DATA)?;
            ensure!(message.len() == size, "a loan has {} bytes instead of {size}", message.len());
            expected.verify(message.status(), &message)?;

            let (outgoing, incoming) = (&mut outgoing[..size], &mut incoming[..size]);
            sent.fill(outgoing);
            expected.verify(to.sendrecv(DATA, outgoing, from, DATA, incoming)?, incoming)?;
            self.bytes += 2 * size;
        }
        Ok(())
    }
}

/// Rank 0 prints each rank's transports. It hears only from ranks that have passed.
fn report(world: &World, bytes_per_pair: usize) -> Result<()> {
    let transports = (0..world.size()).map(|rank| Ok((rank, world.channel(rank)?.transport())));
    let transports = transports.collect::<Result<Vec<_>>>()?;
    let runs = transports.chunk_by(|a, b| a.1 == b.1).map(|run| match run {
        [(first, transport), .., (last, _)] => format!("{transport} to ranks {first}-{last}"),
        _ => format!("{} to rank {}", run[0].1, run[0].0),
    });
    world.channel(0)?.send(REPORT, runs.collect::<Vec<_>>().join(", ").as_bytes())?;
    if world.rank() == 0 {
        let mut out = std::io::stdout().lock();
        for rank in 0..world.size() {
            writeln!(
                out,
                "rank {rank}: {}",
                String::from_utf8_lossy(&world.channel(rank)?.recv::<u8>(REPORT)?)
            )?;
        }
        let (size, mebibytes) = (world.size(), bytes_per_pair as f64 / f64::from(1 << 20));
        let hint =
            if size == 1 { " (to check N ranks: nearwire run -n N -- nearwire check)" } else { "" };
        writeln!(
            out,
            "ok: {size} x {size} ranks, {mebibytes:.1} MiB a pair, intact and in order{hint}"
        )?;
    }
    Ok(world.barrier()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_wrong_byte_and_any_other_message_is_caught() {
        let channel = nearwire::init().unwrap().channel(0).unwrap();
        let mut message = [0; 21];
        Pattern::new(1, 2, 0).fill(&mut message);
        channel.send(DATA, &message).unwrap();
        let status = channel.probe(DATA).unwrap();
        let mut expected = Pattern::new(1, 2, 0);
        expected.verify(status, &message).unwrap();
        assert!(expected.verify(status, &message).is_err(), "a duplicate");
        assert!(Pattern::new(2, 1, 0).verify(status, &message).is_err(), "another pair's");
        assert!(Pattern::new(1, 2, 0).verify(status, &message[..20]).is_err(), "another length");
        for at in 0..message.len() {
            let mut damaged = message;
            damaged[at] ^= 1;
            assert!(Pattern::new(1, 2, 0).verify(status, &damaged).is_err(), "byte {at}");
        }
    }
}
