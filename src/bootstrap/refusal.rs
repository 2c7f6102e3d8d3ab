//! How one end of a handshake tells the other why it fails.

use serde::{Deserialize, Serialize};

use crate::Error;

/// As many as fit a message.
const MOST_NAMED: usize = 4000;

#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    Missing(Vec<usize>),
    Other(String),
}

impl Refusal {
    /// `reporter` is what the other end calls this one.
    pub fn new(error: &Error, reporter: &str) -> Self {
        match error {
            Error::MissingRanks { ranks } => {
                Self::Missing(ranks.iter().copied().take(MOST_NAMED).collect())
            }
            Error::Startup(reason) => Self::Other(reason.clone()),
            other => Self::Other(format!("{reporter} reports: {other}")),
        }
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
