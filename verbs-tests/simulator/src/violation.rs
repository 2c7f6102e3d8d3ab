//! Reports of programming errors.

use std::fmt::Arguments;
use std::io::Write;

pub fn report(message: Arguments) {
    // One write, so that the lines of several processes do not mix.
    let line = format!("simulated verbs: assertion: {message}\n");
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// Reports a programming error, and evaluates to the `Err` that hardware gives for it.
macro_rules! violation {
    ($error:expr, $($message:tt)+) => {{
        $crate::violation::report(format_args!($($message)+));
        Err($error)
    }};
}

/// Unless the condition holds, reports a programming error and returns `EINVAL`, or the error
/// named after `else`.
macro_rules! require {
    ($condition:expr, else $error:expr, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return violation!($error, $($message)+);
        }
    };
    ($condition:expr, $($message:tt)+) => {
        require!($condition, else rustix::io::Errno::INVAL, $($message)+)
    };
}
