//! How long a call may wait.

use std::time::{Duration, Instant};

/// When a call gives up. Calls that take one accept an [`Instant`], or a [`Duration`] from now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deadline {
    /// Do what can be done without waiting.
    Now,
    /// Give up at this time.
    At(Instant),
    /// Wait until the call succeeds or cannot.
    Never,
}

impl Deadline {
    /// `None` if there is no limit.
    pub(crate) fn remaining(self) -> Option<Duration> {
        match self {
            Self::Now => Some(Duration::ZERO),
            Self::At(time) => Some(time.saturating_duration_since(Instant::now())),
            Self::Never => None,
        }
    }

    pub(crate) fn has_passed(self) -> bool {
        self.remaining() == Some(Duration::ZERO)
    }
}

impl From<Instant> for Deadline {
    fn from(time: Instant) -> Self {
        Self::At(time)
    }
}

impl From<Duration> for Deadline {
    fn from(time: Duration) -> Self {
        Instant::now().checked_add(time).map_or(Self::Never, Self::At)
    }
}
