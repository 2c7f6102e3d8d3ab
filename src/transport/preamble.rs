//! How two ends find out that they speak the same version.

use bytemuck::{Pod, Zeroable};

use crate::{Error, Result};

const MAGIC: [u8; 8] = *b"nearwire";
/// Covers handshakes, frames and the layout of a segment. Raise it when any changes.
const WIRE_VERSION: u32 = 5;

/// Starts every message of a handshake, in every version, so that both ends can name both versions.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Preamble {
    magic: [u8; 8],
    version: u32,
    /// Means what its user wants.
    word: u32,
}

impl Preamble {
    pub fn new(word: u32) -> Self {
        Self { magic: MAGIC, version: WIRE_VERSION, word }
    }

    /// The word of the preamble that `bytes` start with, if they do.
    pub fn read(bytes: &[u8]) -> Result<Option<u32>> {
        match bytes.get(..size_of::<Self>()).map(bytemuck::pod_read_unaligned) {
            Some(Self { magic: MAGIC, version: WIRE_VERSION, word }) => Ok(Some(word)),
            Some(Self { magic: MAGIC, version, .. }) => {
                Err(Error::Version { ours: WIRE_VERSION, theirs: version })
            }
            _ => Ok(None),
        }
    }
}
