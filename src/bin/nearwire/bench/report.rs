//! The benchmark's results, as a table or as JSON.

use std::io::{self, Write};

use serde::Serialize;

use super::collectives::Timing;
use super::messages::Case;
use crate::size::Size;

#[derive(Serialize)]
pub struct Report {
    pub version: &'static str,
    pub ranks: usize,
    /// The rank that rank 0 trades messages with.
    pub partner: usize,
    pub transport: String,
    pub results: Vec<Row>,
    pub collectives: Vec<Timing>,
}

#[derive(Serialize)]
pub struct Row {
    #[serde(flatten)]
    pub case: Case,
    pub latency_ns: Latency,
    pub messages_per_second: f64,
    /// `None` if no byte moves.
    pub bytes_per_second: Option<f64>,
}

/// Half a round trip.
#[derive(Serialize)]
pub struct Latency {
    pub median: f64,
    pub p99: f64,
    pub p99_9: f64,
    pub samples: u64,
}

fn time(nanoseconds: f64) -> String {
    match nanoseconds {
        ..1e4 => format!("{nanoseconds:.0} ns"),
        ..1e7 => format!("{:.1} us", nanoseconds / 1e3),
        _ => format!("{:.1} ms", nanoseconds / 1e6),
    }
}

impl Report {
    pub fn print(&self, as_json: bool) -> io::Result<()> {
        let mut out = io::stdout().lock();
        if as_json {
            serde_json::to_writer_pretty(&mut out, self)?;
            return writeln!(out);
        }
        writeln!(
            out,
            "nearwire {}, on {} ranks, over {}.",
            self.version, self.ranks, self.transport
        )?;
        if !self.results.is_empty() {
            self.print_messages(&mut out)?;
        }
        for series in self.collectives.chunk_by(|a, b| a.call.operation == b.call.operation) {
            writeln!(out, "\n{:>16}{:>12}", series[0].call.series(), "a call")?;
            for Timing { call, ns_per_call } in series {
                writeln!(out, "{:>16}{:>12}", Size(call.bytes), time(*ns_per_call))?;
            }
        }
        Ok(())
    }

    fn print_messages(&self, out: &mut impl Write) -> io::Result<()> {
        let line = |cells: [&str; 6]| {
            format!(
                "{:>16}{:>12}{:>12}{:>12}{:>14}{:>10}",
                cells[0], cells[1], cells[2], cells[3], cells[4], cells[5]
            )
        };
        writeln!(
            out,
            "Messages go between ranks 0 and {}. Latency is half a round trip.",
            self.partner
        )?;
        writeln!(out, "Touched: the sender writes, and the receiver reads, every byte.")?;
        writeln!(out, "A dash stands for too few samples, or for a loan of which no byte moves.")?;
        for series in self.results.chunk_by(|a, b| a.case.series() == b.case.series()) {
            writeln!(
                out,
                "\n{}",
                line([&series[0].case.series(), "median", "p99", "p99.9", "messages/s", "GB/s"])
            )?;
            for Row { case, latency_ns: latency, messages_per_second, bytes_per_second } in series {
                let bandwidth =
                    bytes_per_second.map_or("-".into(), |speed| format!("{:.2}", speed / 1e9));
                let (size, rate) =
                    (Size(case.bytes).to_string(), format!("{messages_per_second:.0}"));
                let [median, p99, p99_9] =
                    [(latency.median, 1), (latency.p99, 100), (latency.p99_9, 1000)].map(
                        |(value, needed)| {
                            if latency.samples < needed { "-".into() } else { time(value) }
                        },
                    );
                writeln!(out, "{}", line([&size, &median, &p99, &p99_9, &rate, &bandwidth]))?;
            }
        }
        Ok(())
    }
}
