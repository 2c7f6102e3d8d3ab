//! What start-up needs from whatever started the job: a way for all ranks to swap a few bytes.

use std::os::fd::BorrowedFd;

use crate::{Error, Result};

pub trait Exchange {
    /// Fills `all` with every rank's `own`, by rank. All are of one length, at most 256 bytes.
    fn allgather(&mut self, own: &[u8], all: &mut [u8]) -> Result<()>;

    /// Waits for all ranks, unless there is a [`Self::barrier_socket`] to tell when they have come.
    fn enter_barrier(&mut self, ranks: usize) -> Result<()> {
        self.allgather(&[0], &mut vec![0; ranks])
    }

    fn barrier_socket(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn leave_barrier(&mut self) -> Result<()> {
        Ok(())
    }

    /// Called once nothing more is needed.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

/// The program's own allgather.
pub struct Callback<F>(pub F);

impl<F: FnMut(&[u8], &mut [u8]) -> Result<(), String>> Exchange for Callback<F> {
    fn allgather(&mut self, own: &[u8], all: &mut [u8]) -> Result<()> {
        self.0(own, all).map_err(|error| Error::Startup(format!("the allgather failed: {error}")))
    }
}

/// Reads one rank's part of an allgather, from a launcher that carries only text.
pub fn decode(rank: usize, text: &[u8], part: &mut [u8]) -> Result<()> {
    hex::decode_to_slice(text, part).map_err(|_| {
        Error::Startup(format!("the launcher's record of rank {rank} is not from this version; build all with the same release of nearwire"))
    })
}
