//! Memory that stands in for the program's.

use std::ops::{Deref, DerefMut, Range};

use nearwire::{Loan, raw};

use crate::abi::MPI_ERR_NO_MEM;
use crate::error::{Failure, Result};
use crate::library::library;

pub fn zeroed(len: usize) -> Result<Vec<u8>> {
    let failure =
        |()| Failure::new(MPI_ERR_NO_MEM, format_args!("there is no memory for {len} bytes"));
    bytemuck::try_zeroed_vec(len).map_err(failure)
}

/// Memory of our own for packed bytes, with arbitrary contents. It stays in place when it is moved.
pub enum Staging {
    /// Needs no clearing, and its bytes reach a peer in one copy.
    Shared(Loan<u8>),
    Private(Vec<u8>),
}

impl Staging {
    pub fn new(len: usize) -> Result<Self> {
        const SHARED: Range<usize> = raw::STREAM_LIMIT + 1..16 << 20;
        let world = &library()?.world;
        let lend = || world.channel(world.rank())?.loan(len);
        match SHARED.contains(&len).then(lend) {
            Some(Ok(loan)) => Ok(Self::Shared(loan)),
            _ => zeroed(len).map(Self::Private),
        }
    }
}

impl Deref for Staging {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Shared(loan) => loan,
            Self::Private(bytes) => bytes,
        }
    }
}

impl DerefMut for Staging {
    fn deref_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Shared(loan) => loan,
            Self::Private(bytes) => bytes,
        }
    }
}
