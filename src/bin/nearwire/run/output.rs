//! Passes the ranks' output on in whole lines.

use std::fmt::Arguments;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::os::fd::OwnedFd;
use std::process::Child;
use std::sync::Mutex;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::retry_on_intr;

/// A longer line is passed on in parts, and another rank's line may come between them.
const LONGEST_LINE: usize = 16 << 20;
const READ_SIZE: usize = 64 << 10;
const LAUNCHER: usize = usize::MAX;

#[derive(Clone, Copy)]
enum Sink {
    Stdout,
    Stderr,
}

/// For each sink, who left its last line unfinished. One lock, as both may be the same file.
static UNFINISHED: Mutex<[Option<usize>; 2]> = Mutex::new([None; 2]);

fn write(sink: Sink, writer: usize, bytes: &[u8]) -> io::Result<()> {
    let Some(&last) = bytes.last() else { return Ok(()) };
    let mut unfinished = UNFINISHED.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let before =
        std::mem::replace(&mut unfinished[sink as usize], (last != b'\n').then_some(writer));
    let gap: &[u8] = if before.is_some_and(|other| other != writer) { b"\n" } else { b"" };
    let mut file: Box<dyn Write> = match sink {
        Sink::Stdout => Box::new(io::stdout()),
        Sink::Stderr => Box::new(io::stderr()),
    };
    file.write_all(gap).and_then(|()| file.write_all(bytes)).and_then(|()| file.flush())
}

/// A line from the launcher itself.
pub fn report(message: Arguments) {
    let _ = write(Sink::Stderr, LAUNCHER, format!("nearwire: {message}\n").as_bytes());
}

struct Stream {
    rank: usize,
    sink: Sink,
    pipe: OwnedFd,
    line: Vec<u8>,
}

impl Stream {
    /// Passes on what one read brings. False once the stream is over.
    fn forward(&mut self, space: &mut [u8]) -> bool {
        let len = retry_on_intr(|| rustix::io::read(&self.pipe, &mut *space)).unwrap_or(0);
        let whole = match space[..len].iter().rposition(|&byte| byte == b'\n') {
            Some(newline) => newline + 1,
            None if len == 0 || self.line.len() > LONGEST_LINE => len,
            None => {
                self.line.extend(&space[..len]);
                return true;
            }
        };
        self.line.extend(&space[..whole]);
        // If our reader has gone, closing the pipe tells the rank so, as it would without us.
        let is_written = write(self.sink, self.rank, &self.line).is_ok();
        self.line = space[whole..len].into();
        is_written && len > 0
    }
}

pub struct Forwarder {
    job_over: PipeWriter,
    thread: JoinHandle<()>,
}

impl Forwarder {
    pub fn start(ranks: &mut [Child]) -> io::Result<Self> {
        let mut streams = Vec::new();
        for (rank, child) in ranks.iter_mut().enumerate() {
            let stream = |sink, pipe| Stream { rank, sink, pipe, line: Vec::new() };
            streams.extend(child.stdout.take().map(|pipe| stream(Sink::Stdout, pipe.into())));
            streams.extend(child.stderr.take().map(|pipe| stream(Sink::Stderr, pipe.into())));
        }
        let (is_job_over, job_over) = io::pipe()?;
        let thread =
            std::thread::Builder::new().spawn(move || forward_all(streams, &is_job_over))?;
        Ok(Self { job_over, thread })
    }

    /// Passes on what has been written, without waiting for daemons that keep a pipe open.
    pub fn finish(self) {
        drop(self.job_over);
        let _ = self.thread.join();
    }
}

fn forward_all(mut streams: Vec<Stream>, is_job_over: &PipeReader) {
    let mut space = vec![0; READ_SIZE];
    // Enough to empty the largest pipe, however much a daemon goes on writing.
    let mut last_reads = 32;
    while !streams.is_empty() && last_reads > 0 {
        let mut watched: Vec<_> =
            streams.iter().map(|stream| PollFd::new(&stream.pipe, PollFlags::IN)).collect();
        watched.push(PollFd::new(is_job_over, PollFlags::IN));
        if retry_on_intr(|| poll(&mut watched, None)).is_err() {
            break;
        }
        let ready: Vec<_> = watched.iter().map(|pipe| !pipe.revents().is_empty()).collect();
        last_reads -= u32::from(ready[streams.len()]);
        let mut ready = ready.into_iter();
        streams.retain_mut(|stream| ready.next() == Some(false) || stream.forward(&mut space));
    }
    for Stream { rank, sink, line, .. } in streams {
        let _ = write(sink, rank, &line);
    }
}
