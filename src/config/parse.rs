//! Values as people type them. Each gets text that is trimmed and in lower case.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use super::Transports;

/// Reads a size such as `4096`, `64k` or `1.5 GiB`. All units are powers of 1024.
pub fn parse_size(text: &str) -> Result<usize, String> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text.trim());
    bytes
        .map(|bytes| bytes as usize)
        .map_err(|error| format!("{error}; expected a size such as 4096, 64k or 1 GiB"))
}

/// Reads a time such as `30` (seconds), `200 ms` or `never`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    if text == "never" {
        return Ok(Duration::MAX);
    }
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    humantime::parse_duration(&format!("{text}{unit}"))
        .or(Err("expected a time such as 30, 200 ms or 2 min, or never".into()))
}

pub fn number<T: FromStr + PartialOrd + Display>(
    text: &str,
    range: RangeInclusive<T>,
) -> Result<T, String> {
    let number = text.parse().ok().filter(|number| range.contains(number));
    number.ok_or(format!("expected a whole number from {} to {}", range.start(), range.end()))
}

pub fn unless_auto<T>(
    text: &str,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, String> {
    (text != "auto").then(|| parse(text)).transpose()
}

pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ' ']).filter(|word| !word.is_empty())
}

pub fn transports(text: &str) -> Result<Transports, String> {
    if let Some(name) = words(text).find(|name| !Transports::NAMES.contains(name)) {
        return Err(format!("{name:?} is not one of shm, verbs and tcp"));
    }
    let [shm, verbs, tcp] = Transports::NAMES.map(|name| words(text).any(|word| word == name));
    (shm || verbs || tcp)
        .then_some(Transports { shm, verbs, tcp })
        .ok_or("expected some of shm, verbs and tcp".into())
}

/// An adapter waits for 4.096 µs times two to the power of this.
pub fn timeout_code(text: &str) -> Result<u8, String> {
    // Other libraries take the code itself, which must not pass for that many seconds.
    if text.parse::<f64>().is_ok() {
        return Err("expected a time with its unit, such as 500 ms".into());
    }
    let time = parse_duration(text)?;
    (1..=31).find(|code| 4096 << code >= time.as_nanos()).ok_or("expected at most 2 h".into())
}
