//! Every setting: one table feeds the environment, the builder, `doctor` and the docs.

use super::parse::*;
use super::{Config, LargeCopy, Secret};

/// The one setting whose letter case matters, and whose value is never shown.
pub const TOKEN: &str = "NEARWIRE_TOKEN";

/// One setting. `docs/settings.md` lists them all.
pub struct Setting {
    /// Its environment variable.
    pub name: &'static str,
    /// Its value when not set.
    pub default: &'static str,
    /// What it does.
    pub help: &'static str,
    pub(super) apply: fn(&mut Config, &str) -> Result<(), String>,
}

/// Every setting.
pub const SETTINGS: &[Setting] = &[
    Setting {
        name: "NEARWIRE_TRANSPORTS",
        default: "shm,verbs,tcp",
        help: "The transports that a pair may choose from, separated by commas.",
        apply: |config, text| transports(text).map(|allowed| config.transports = allowed),
    },
    Setting {
        name: "NEARWIRE_START_TIMEOUT",
        default: "60 s",
        help: "How long `init` waits for the other ranks, and `connect` to be accepted.",
        apply: |config, text| parse_duration(text).map(|time| config.start_timeout = time),
    },
    Setting {
        name: "NEARWIRE_CLOSE_TIMEOUT",
        default: "30 s",
        help: "How long closing waits for peers to take sends that are still under way.",
        apply: |config, text| parse_duration(text).map(|time| config.close_timeout = time),
    },
    Setting {
        name: "NEARWIRE_SPIN",
        default: "500 us",
        help: "How long a wait spins and yields before it sleeps.",
        apply: |config, text| parse_duration(text).map(|time| config.spin = time),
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
    Setting {
        name: TOKEN,
        default: "none",
        help: "The secret that admits a peer at `NEARWIRE_ROOT` or a `HOST:PORT` address.",
        apply: |config, text| {
            config.token = (text != "none" && !text.is_empty()).then(|| Secret(text.into()));
            Ok(())
        },
    },
    Setting {
        name: "NEARWIRE_INTERFACES",
        default: "auto",
        help: "The network interfaces on which a job listens, separated by commas.",
        apply: |config, text| {
            config.interfaces =
                words(text).filter(|&name| name != "auto").map(String::from).collect();
            Ok(())
        },
    },
    Setting {
        name: "NEARWIRE_PEER_TIMEOUT",
        default: "30 s",
        help: "A remote peer whose host stops answering is lost within this time. At least 2 s.",
        apply: |config, text| {
            config.peer_timeout = parse_duration(text)?;
            (config.peer_timeout.as_secs() >= 2).then_some(()).ok_or("expected at least 2 s".into())
        },
    },
    Setting {
        name: "NEARWIRE_PRECONNECT",
        default: "128",
        help: "A job of up to this many ranks makes all its TCP connections in `init`, and a larger one \
               each on first use.",
        apply: |config, text| number(text, 0..=usize::MAX).map(|ranks| config.preconnect = ranks),
    },
    Setting {
        name: "NEARWIRE_VERBS_DEVICE",
        default: "auto",
        help: "The RDMA device to use.",
        apply: |config, text| {
            config.verbs.device = unless_auto(text, |name| Ok(name.into()))?;
            Ok(())
        },
    },
    Setting {
        name: "NEARWIRE_VERBS_PORT",
        default: "auto",
        help: "The port to use.",
        apply: |config, text| {
            unless_auto(text, |text| number(text, 1..=255)).map(|port| config.verbs.port = port)
        },
    },
    Setting {
        name: "NEARWIRE_VERBS_GID",
        default: "auto",
        help: "The index of the GID to use.",
        apply: |config, text| {
            unless_auto(text, |text| number(text, 0..=255)).map(|gid| config.verbs.gid = gid)
        },
    },
    Setting {
        name: "NEARWIRE_VERBS_SERVICE_LEVEL",
        default: "0",
        help: "From 0 to 15.",
        apply: |config, text| number(text, 0..=15).map(|level| config.verbs.service_level = level),
    },
    Setting {
        name: "NEARWIRE_VERBS_TRAFFIC_CLASS",
        default: "0",
        help: "From 0 to 255. On RoCE v2, four times the DSCP.",
        apply: |config, text| number(text, 0..=255).map(|class| config.verbs.traffic_class = class),
    },
    Setting {
        name: "NEARWIRE_VERBS_TIMEOUT",
        default: "500 ms",
        help: "How long the adapter waits for an acknowledgement. It is rounded up to 4.096 us \
               times a power of two.",
        apply: |config, text| timeout_code(text).map(|code| config.verbs.timeout_code = code),
    },
    Setting {
        name: "NEARWIRE_VERBS_RETRIES",
        default: "6",
        help: "How often it then tries again, from 0 to 7. Soft-RoCE takes 7 as for ever.",
        apply: |config, text| number(text, 0..=7).map(|count| config.verbs.retries = count),
    },
    Setting {
        name: "NEARWIRE_VERBS_RNR_RETRIES",
        default: "7",
        help: "How often it tries a receiver that is not ready, from 0 to 7, which is for ever.",
        apply: |config, text| {
            number(text, 0..=7).map(|count| config.verbs.not_ready_retries = count)
        },
    },
];
