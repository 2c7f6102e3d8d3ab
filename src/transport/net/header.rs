//! A frame is its head, the length of its payload, three more words unless it is a whole message,
//! and the payload.

use bytemuck::cast_slice;

use crate::transport::Frame;
use crate::transport::codec::{self, Fields};

pub const SHORT_HEADER: usize = 16;
pub const LONG_HEADER: usize = SHORT_HEADER + size_of::<Fields>();

pub struct Header {
    words: [u64; LONG_HEADER / 8],
    len: usize,
}

impl Header {
    #[inline]
    pub fn new(frame: Frame, payload: usize) -> Self {
        let (head, [a, b, c]) = codec::encode(frame);
        let len = if codec::is_message(head) { SHORT_HEADER } else { LONG_HEADER };
        Self { words: [head, payload as u64, a, b, c], len }
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &cast_slice(&self.words)[..self.len]
    }
}
