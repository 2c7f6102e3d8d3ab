//! Error codes and their texts. Each of ours is its own class; a program can add more of both.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::abi::*;

/// Any thread may ask at any time.
pub struct Codes {
    /// The code and the text of the latest error. Earlier ones have only their class's name.
    pub latest: (c_int, String),
    /// The program's own, each with its class and text.
    pub added: BTreeMap<c_int, (c_int, Vec<u8>)>,
}

pub fn codes() -> MutexGuard<'static, Codes> {
    static CODES: Mutex<Codes> =
        Mutex::new(Codes { latest: (-1, String::new()), added: BTreeMap::new() });
    CODES.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn class_name(class: c_int) -> Option<&'static str> {
    ERROR_CLASSES.iter().find(|(known, _)| *known == class).map(|(_, name)| *name)
}

impl Codes {
    /// Its class and text.
    pub fn describe(&self, code: c_int) -> Option<(c_int, Vec<u8>)> {
        let ours =
            class_name(code).map(|name| if self.latest.0 == code { &self.latest.1 } else { name });
        ours.map(|text| (code, text.into())).or_else(|| self.added.get(&code).cloned())
    }

    pub fn last(&self) -> c_int {
        self.added.last_key_value().map_or(MPI_ERR_LASTCODE, |(code, _)| *code)
    }

    /// With no class, the code is a new one.
    pub fn add(&mut self, class: Option<c_int>) -> c_int {
        let code = self.last() + 1;
        self.added.insert(code, (class.unwrap_or(code), Vec::new()));
        code
    }
}
