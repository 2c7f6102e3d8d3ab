//! How one end of a handshake tells the other why it fails.

use serde::{Deserialize, Serialize};

use crate::Error;

/// Each is as much as fits a message.
const MOST_NAMED: usize = 4000;
const LONGEST_REASON: usize = 15_000;

#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    Missing(Vec<usize>),
    Other(String),
}

impl Refusal {
    /// `reporter` is what the other end calls this one.
    pub fn new(error: &Error, reporter: &str) -> Self {
        let mut reason = match error {
            Error::MissingRanks { ranks } => {
                return Self::Missing(ranks.iter().copied().take(MOST_NAMED).collect());
            }
            Error::Startup(reason) => reason.clone(),
            other => format!("{reporter} reports: {other}"),
        };
        reason.truncate(reason.floor_char_boundary(LONGEST_REASON));
        Self::Other(reason)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Missing(ranks) => Self::MissingRanks { ranks },
            Refusal::Other(reason) => Self::Startup(reason),
        }
    }
}
