//! The decoders of what comes over TCP and verbs.
//!
//! A stream must give the same frames however it is cut up: into reads of a socket, or into fragments
//! of a queue pair, some of them repeated. Fragments of arbitrary bytes must stay within the window.

use arbitrary::{Arbitrary, Unstructured};
use nearwire::fuzzing::{Fault, Frame, Front, Inbound, Stream, decode, encode};

const WINDOW: u64 = 256 << 10;

#[derive(Arbitrary)]
enum Piece<'a> {
    Bytes(&'a [u8]),
    /// A header that is nearly right, and as many bytes as it announces, give or take.
    Frame {
        kind: u8,
        label: u32,
        len: u16,
        fields: [u8; 3],
        error: i8,
    },
    Header {
        kind: u8,
        len: u64,
        fields: [u64; 3],
    },
}

impl Piece<'_> {
    fn bytes(&self) -> Vec<u8> {
        let header = |kind: u8, label: u32, len: u64, fields: [u64; 3]| {
            let kind = 64 + kind % 11;
            let words = [
                u64::from(label) << 11 | u64::from(kind) << 4,
                len,
                fields[0],
                fields[1],
                fields[2],
            ];
            bytemuck::cast_slice(&words[..if kind == 64 { 2 } else { 5 }]).to_vec()
        };
        match *self {
            Self::Bytes(bytes) => bytes.into(),
            Self::Header { kind, len, fields } => header(kind, 0, len, fields),
            Self::Frame { kind, label, len, fields, error } => {
                let mut bytes = header(kind, label, len.into(), fields.map(u64::from));
                bytes.extend(
                    (0..len.saturating_add_signed((error / 64).into()))
                        .map(|index| (index % 251) as u8),
                );
                bytes
            }
        }
    }
}

#[derive(Debug, Default, PartialEq)]
struct Decoded {
    frames: Vec<(Frame, Vec<u8>)>,
    is_refused: bool,
}

impl Decoded {
    /// Takes all that there is, as the engine does.
    fn drain(&mut self, inbound: &mut Inbound, mut read: impl FnMut(&mut [u8]) -> usize) {
        while !self.is_refused {
            match inbound.front(&mut read) {
                Front::Empty => return,
                Front::Message(message) => {
                    let bytes =
                        inbound.take_small(message.len, |bytes| Ok::<_, ()>(bytes.to_vec()));
                    self.frames.push((Frame::Message(message.label), bytes.unwrap()));
                }
                // The engine refuses data that lies outside its message.
                Front::Data { offset, len, .. } if offset.saturating_add(len) > 1 << 20 => {
                    self.is_refused = true
                }
                Front::Data { id, offset, len } => {
                    let mut bytes = vec![0; len];
                    let count @ 1.. = inbound.read_data(&mut bytes, &mut read) else { return };
                    self.add_data(id, offset, &bytes[..count]);
                }
                Front::Other => match inbound.receive(&mut read) {
                    Ok(None) => return,
                    Ok(Some((frame, payload))) => {
                        assert_eq!(Some(frame), {
                            let (head, fields) = encode(frame);
                            decode(head, fields)
                        });
                        self.frames.push((frame, payload.to_vec()));
                    }
                    Err(Fault::Ended(_) | Fault::Local(_)) => self.is_refused = true,
                },
            }
        }
    }

    fn add_data(&mut self, id: u64, offset: usize, bytes: &[u8]) {
        match self.frames.last_mut() {
            Some((Frame::Data(last, start), data))
                if *last == id && start.checked_add(data.len()) == Some(offset) =>
            {
                data.extend(bytes);
            }
            _ => self.frames.push((Frame::Data(id, offset), bytes.into())),
        }
    }
}

fn by_socket<'a>(pieces: impl Iterator<Item = &'a [u8]>) -> Decoded {
    let (mut inbound, mut decoded) = (Inbound::default(), Decoded::default());
    for mut piece in pieces {
        decoded.drain(&mut inbound, |buffer| std::io::Read::read(&mut piece, buffer).unwrap());
        assert!(piece.is_empty() || decoded.is_refused, "bytes were left in the socket");
    }
    decoded
}

/// False if the fragment is refused.
fn accept(
    stream: &mut Stream,
    inbound: &mut Inbound,
    [offset, credit]: [u64; 2],
    bytes: &[u8],
) -> bool {
    let fragment = [bytemuck::bytes_of(&[offset, credit]), bytes].concat();
    let new = stream.accept(&fragment, inbound.consumed(), inbound.received);
    new.inspect(|bytes| inbound.push(bytes)).is_some()
}

fn by_fragments(bytes: &[u8], step: usize, repeat: usize) -> Decoded {
    let (mut stream, mut inbound, mut decoded) =
        (Stream::default(), Inbound::default(), Decoded::default());
    for start in (0..bytes.len()).step_by(step) {
        let (from, to) = (start.saturating_sub(repeat), bytes.len().min(start + step));
        if !decoded.is_refused {
            assert!(accept(&mut stream, &mut inbound, [from as u64, 0], &bytes[from..to]));
            decoded.drain(&mut inbound, |_| 0);
        }
    }
    decoded
}

pub fn run(data: &[u8]) {
    let mut data = Unstructured::new(data);
    let (step, repeat, headers): (u16, u8, [(u64, u64, u8); 3]) = data.arbitrary().unwrap();
    let bytes: Vec<_> = crate::sequence(&mut data, 20).iter().flat_map(Piece::bytes).collect();
    let step = (usize::from(step) % 9000).max(1 + bytes.len() / 500);

    let whole = by_socket([&bytes[..]].into_iter());
    assert!(whole == by_socket(bytes.chunks(step)));
    assert!(whole == by_fragments(&bytes, step, repeat.into()));

    let (mut stream, mut inbound) = (Stream::default(), Inbound::default());
    let kept = stream.write(&[std::io::IoSlice::new(&bytes)]) as u64;
    for (offset, credit, shift) in headers {
        let ([offset, credit], before) =
            ([offset, credit].map(|number| number >> (shift % 64)), inbound.received);
        let is_accepted = accept(&mut stream, &mut inbound, [offset, credit], &bytes);
        assert!(!is_accepted || offset <= before && credit <= kept);
        assert!(inbound.received <= WINDOW);
    }
}
