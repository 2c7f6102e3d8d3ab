//! The settings of an endpoint.

mod parse;
mod table;

use std::fmt;
use std::time::Duration;

pub use parse::{parse_duration, parse_size};
use serde::{Deserialize, Serialize};
use table::TOKEN;
pub use table::{SETTINGS, Setting};

use crate::{Error, Result};

const PREFIX: &str = "NEARWIRE_";
/// These describe a job or choose the compilers for MPI programs, and are not settings.
const OTHER_VARIABLES: [&str; 5] =
    ["NEARWIRE_RANK", "NEARWIRE_SIZE", "NEARWIRE_ROOT", "NEARWIRE_CC", "NEARWIRE_CXX"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LargeCopy {
    Auto,
    Pipeline,
    Kernel,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Transports {
    pub shm: bool,
    pub verbs: bool,
    pub tcp: bool,
}

impl Transports {
    const NAMES: [&str; 3] = ["shm", "verbs", "tcp"];
}

impl fmt::Display for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Self::NAMES.into_iter().zip([self.shm, self.verbs, self.tcp]);
        let allowed: Vec<_> =
            names.filter_map(|(name, is_allowed)| is_allowed.then_some(name)).collect();
        f.write_str(&allowed.join(","))
    }
}

/// What admits a peer. It cannot be shown or sent by mistake.
#[derive(Clone)]
pub struct Secret(pub Vec<u8>);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct VerbsConfig {
    pub device: Option<String>,
    pub port: Option<u8>,
    pub gid: Option<u8>,
    pub service_level: u8,
    pub traffic_class: u8,
    pub timeout_code: u8,
    pub retries: u8,
    pub not_ready_retries: u8,
}

/// The settings of an endpoint, and the ways to start one with them.
///
#[doc = include_str!("../../docs/settings.md")]
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) start_timeout: Duration,
    pub(crate) close_timeout: Duration,
    pub(crate) spin: Duration,
    pub(crate) unmatched_limit: usize,
    pub(crate) heap_limit: usize,
    pub(crate) large_copy: LargeCopy,
    pub(crate) transports: Transports,
    token: Option<Secret>,
    /// In lower case. Empty for all.
    pub(crate) interfaces: Vec<String>,
    pub(crate) peer_timeout: Duration,
    pub(crate) preconnect: usize,
    pub(crate) verbs: VerbsConfig,
    values: Vec<String>,
}

/// The defaults, whatever the environment says.
impl Default for Config {
    fn default() -> Self {
        let blank = Self {
            start_timeout: Duration::ZERO,
            close_timeout: Duration::ZERO,
            spin: Duration::ZERO,
            unmatched_limit: 0,
            heap_limit: 0,
            large_copy: LargeCopy::Auto,
            transports: Transports::default(),
            token: None,
            interfaces: Vec::new(),
            peer_timeout: Duration::ZERO,
            preconnect: 0,
            verbs: VerbsConfig::default(),
            values: vec![String::new(); SETTINGS.len()],
        };
        let set = |config: Self, setting: &Setting| config.set(setting.name, setting.default);
        SETTINGS.iter().try_fold(blank, set).expect("the defaults are valid")
    }
}

impl Config {
    /// The defaults, overridden by `NEARWIRE_*` variables. An empty variable counts as unset.
    ///
    /// A bad value is an [`Error::Setting`]. An unknown variable is a warning.
    pub fn from_env() -> Result<Self> {
        let (config, errors) = Self::from_env_or_defaults();
        for error in errors {
            match &error {
                Error::Setting { name, reason, .. } if position(name).is_none() => {
                    crate::sys::warn(format_args!("{name} is ignored: {reason}"))
                }
                _ => return Err(error),
            }
        }
        Ok(config)
    }

    /// As [`Self::from_env`], passing over each variable that is unknown or bad, and saying why.
    pub(crate) fn from_env_or_defaults() -> (Self, Vec<Error>) {
        let (mut config, mut errors) = (Self::default(), Vec::new());
        for (name, value) in std::env::vars_os() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            if name.starts_with(PREFIX)
                && !value.trim().is_empty()
                && !OTHER_VARIABLES.contains(&&*name)
            {
                match config.clone().set(&name, &value) {
                    Ok(changed) => config = changed,
                    Err(error) => errors.push(error),
                }
            }
        }
        (config, errors)
    }

    /// Changes one of the settings [listed above](Self). The name may leave out `NEARWIRE_`. Spaces do
    /// not matter, nor does letter case, but for that of the token.
    pub fn set(mut self, name: &str, value: &str) -> Result<Self> {
        let short = name.trim().to_uppercase().replace(['-', ' '], "_");
        let name = format!("{PREFIX}{}", short.strip_prefix(PREFIX).unwrap_or(&short));
        let Some(index) = position(&name) else {
            // It may be a misspelt token.
            let reason = no_such_setting(&name);
            return Err(Error::Setting { name, value: "...".into(), reason });
        };
        let is_token = name == TOKEN;
        let text = if is_token { value.trim().into() } else { value.trim().to_lowercase() };
        (SETTINGS[index].apply)(&mut self, &text).map_err(|reason| Error::Setting {
            name,
            value: value.into(),
            reason,
        })?;
        let hidden = self.token.as_ref().filter(|_| is_token).map(|token| format!("{token:?}"));
        self.values[index] = hidden.unwrap_or_else(|| value.trim().into());
        Ok(self)
    }

    /// As they were set, in the order of [`SETTINGS`]. A token is hidden.
    pub(crate) fn values(&self) -> &[String] {
        &self.values
    }

    pub(crate) fn secret(&self, user: &str) -> Result<Secret> {
        self.token.clone().ok_or_else(|| {
            Error::Startup(format!(
                "{user} needs {TOKEN}; set it to the same secret at every end, such as the output \
                 of `openssl rand -hex 16`"
            ))
        })
    }
}

fn position(name: &str) -> Option<usize> {
    SETTINGS.iter().position(|setting| setting.name == name)
}

fn no_such_setting(name: &str) -> String {
    // Bounds the work for a name of any length.
    let name = &name[..name.floor_char_boundary(64)];
    let distance = |known: &&str| strsim::levenshtein(known, name);
    let nearest =
        SETTINGS.iter().map(|setting| setting.name).min_by_key(distance).unwrap_or_default();
    format!("there is no such setting; the nearest is {nearest}, and `nearwire doctor` lists all")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(name: &str, value: &str) -> Config {
        Config::default().set(name, value).unwrap()
    }

    #[test]
    fn values_are_read_as_people_type_them() {
        for text in ["65536", "64k", "64K", "64 KiB", " 64kb ", "0.0625 MiB"] {
            assert_eq!(set("unmatched limit", text).unmatched_limit, 65536, "{text}");
        }
        for text in ["1.5", "1500ms", "1500 MS", " 1s 500ms", "1.5 s"] {
            assert_eq!(set("nearwire_spin", text).spin, Duration::from_millis(1500), "{text}");
        }
        assert_eq!(set("Large-Copy", " Kernel").large_copy, LargeCopy::Kernel);
        assert_eq!(set("start_timeout", "Never").start_timeout, Duration::MAX);
        assert_eq!(set("transports", " TCP, Verbs").transports.to_string(), "verbs,tcp");
        assert_eq!(set("verbs timeout", "67 MS").verbs.timeout_code, 14);
    }

    #[test]
    fn a_token_keeps_its_case_and_is_never_shown() {
        let config = set("token", " Sesame ");
        assert_eq!(config.secret("").unwrap().0, b"Sesame");
        assert!(!format!("{config:?}{:?}", config.values()).to_lowercase().contains("sesame"));
    }

    #[test]
    fn bad_values_name_the_setting_and_the_value() {
        let takes_names =
            |name: &str| ["TOKEN", "INTERFACES", "DEVICE"].iter().any(|end| name.ends_with(end));
        for setting in SETTINGS.iter().filter(|setting| !takes_names(setting.name)) {
            for value in ["lots", "-1", "1e99", "nan", "é"] {
                let error = Config::default().set(setting.name, value).unwrap_err().to_string();
                assert!(error.contains(setting.name) && error.contains(value), "{error}");
            }
        }
        let error = Config::default().set("spinn", "1").unwrap_err().to_string();
        assert!(error.contains("no such setting") && error.contains("NEARWIRE_SPIN,"), "{error}");
    }

    #[test]
    fn the_manual_lists_every_setting() {
        for Setting { name, default, help, .. } in SETTINGS {
            let row = format!("| `{name}` | `{default}` | {help} |");
            assert!(include_str!("../../docs/settings.md").contains(&row), "missing: {row}");
        }
    }
}
