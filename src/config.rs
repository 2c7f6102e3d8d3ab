//! Settings: one table feeds the environment, the builder and the docs.

use std::time::Duration;

use crate::{Error, Result};

const PREFIX: &str = "NEARWIRE_";

/// One setting. `docs/settings.md` lists them all.
pub struct Setting {
    /// Its environment variable.
    pub name: &'static str,
    /// Its value when not set.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
    apply: fn(&mut Config, &str) -> Result<(), String>,
}

/// Every setting.
pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "NEARWIRE_TRANSPORTS",
        default: "shm",
        help: "The transports that a pair may choose from, separated by commas.",
        apply: |_, text| transports(text),
    },
    Setting {
        name: "NEARWIRE_START_TIMEOUT",
        default: "60 s",
        help: "How long `init` waits for the other ranks, and `connect` to be accepted.",
        apply: |config, text| duration(text).map(|time| config.start_timeout = time),
    },
    Setting {
        name: "NEARWIRE_CLOSE_TIMEOUT",
        default: "30 s",
        help: "How long closing waits for peers to take sends that are still under way.",
        apply: |config, text| duration(text).map(|time| config.close_timeout = time),
    },
    Setting {
        name: "NEARWIRE_SPIN",
        default: "500 us",
        help: "How long a wait spins and yields before it sleeps.",
        apply: |config, text| duration(text).map(|time| config.spin = time),
    },
    Setting {
        name: "NEARWIRE_UNMATCHED_LIMIT",
        default: "1 GiB",
        help: "Memory for messages that arrive before their receive. Past it, senders wait.",
        apply: |config, text| parse_size(text).map(|bytes| config.unmatched_limit = bytes),
    },
    Setting {
        name: "NEARWIRE_HEAP_LIMIT",
        default: "auto",
        help: "Shared memory for an endpoint's loans and `alloc` buffers. `auto` is \
               the machine's memory.",
        apply: |config, text| {
            let system = rustix::system::sysinfo();
            let memory = system.totalram as usize * system.mem_unit as usize;
            config.heap_limit = if text == "auto" { memory } else { parse_size(text)? };
            Ok(())
        },
    },
    Setting {
        name: "NEARWIRE_LARGE_COPY",
        default: "auto",
        help: "How large messages in private memory move: `pipeline` (two overlapped copies), \
               `kernel` (one copy, where allowed), or `auto`.",
        apply: |config, text| {
            config.large_copy = match text {
                "auto" => LargeCopy::Auto,
                "pipeline" => LargeCopy::Pipeline,
                "kernel" => LargeCopy::Kernel,
                _ => return Err("expected auto, pipeline or kernel".into()),
            };
            Ok(())
        },
    },
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum LargeCopy {
    Auto,
    Pipeline,
    Kernel,
}

/// The settings of an endpoint, and the ways to start one with them.
///
/// ```
/// let config = nearwire::Config::from_env()?.set("unmatched_limit", "64 MiB")?;
/// let world = config.init()?;
/// # Ok::<(), nearwire::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Config {
    pub(crate) start_timeout: Duration,
    pub(crate) close_timeout: Duration,
    pub(crate) spin: Duration,
    pub(crate) unmatched_limit: usize,
    pub(crate) heap_limit: usize,
    pub(crate) large_copy: LargeCopy,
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
        };
        let set = |config: Self, setting: &Setting| config.set(setting.name, setting.default);
        SETTINGS.iter().try_fold(blank, set).expect("the defaults are valid")
    }
}

impl Config {
    /// The defaults, overridden by `NEARWIRE_*` variables. An empty variable counts as unset.
    pub fn from_env() -> Result<Self> {
        let mut config = Self::default();
        for (name, value) in std::env::vars_os() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            if !name.starts_with(PREFIX) || value.trim().is_empty() {
                continue;
            }
            if SETTINGS.iter().any(|setting| setting.name == name) {
                config = config.set(&name, &value)?;
            } else {
                log::warn!("{name} is ignored: {}", no_such_setting());
            }
        }
        Ok(config)
    }

    /// Sets one of [`SETTINGS`]. The name may leave out `NEARWIRE_`; case and spaces do not matter.
    pub fn set(mut self, name: &str, value: &str) -> Result<Self> {
        let short = name.trim().to_uppercase().replace(['-', ' '], "_");
        let name = format!("{PREFIX}{}", short.strip_prefix(PREFIX).unwrap_or(&short));
        let setting = SETTINGS.iter().find(|setting| setting.name == name);
        setting
            .ok_or_else(no_such_setting)
            .and_then(|setting| (setting.apply)(&mut self, &value.trim().to_lowercase()))
            .map_err(|reason| Error::Setting { name, value: value.into(), reason })?;
        Ok(self)
    }
}

fn no_such_setting() -> String {
    let names: Vec<_> = SETTINGS.iter().map(|setting| setting.name).collect();
    format!("there is no such setting; there are {}", names.join(", "))
}

/// Reads a size such as `4096`, `64k` or `1.5 GiB`. All units are powers of 1024.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim());
    bytes
        .map(|bytes| bytes as usize)
        .map_err(|error| format!("{error}; expected a size such as 4096, 64k or 1 GiB"))
}

fn duration(text: &str) -> Result<Duration, String> {
    if text == "never" {
        return Ok(Duration::MAX);
    }
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    humantime::parse_duration(&format!("{text}{unit}"))
        .map_err(|error| format!("{error}; expected a time such as 30, 200 ms or 2 min, or never"))
}

fn transports(text: &str) -> Result<(), String> {
    let names: Vec<_> = text.split([',', ' ']).filter(|name| !name.is_empty()).collect();
    match names.iter().find(|name| !["shm", "verbs", "tcp"].contains(name)) {
        Some(name) => Err(format!("{name:?} is not one of shm, verbs and tcp")),
        None if names.contains(&"shm") => Ok(()),
        None => Err("shm is the only transport in this version, so it must be listed".into()),
    }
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
    }

    #[test]
    fn bad_values_name_the_setting_and_the_value() {
        for setting in SETTINGS {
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
            assert!(include_str!("../docs/settings.md").contains(&row), "missing: {row}");
        }
    }
}
