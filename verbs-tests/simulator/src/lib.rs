//! A strict simulated RDMA device, built as a stand-in for `libibverbs.so.1`.
//!
//! It offers reliable connections with a shared receive queue, sends and RDMA writes. A thread in
//! each process, the adapter, carries them over abstract Unix sockets, so peers must share a
//! network namespace. A connected queue pair holds two descriptors.
//!
//! # Strictness
//!
//! A programming error fails as it would on hardware, and also prints a line that starts with
//! `simulated verbs: assertion:`. Injected faults, unreachable peers, and the limits `inline` and
//! `locked`, which no query reveals, print nothing. Where devices differ, this is the harsher one:
//!
//! - Queues hold exactly what was asked for, and an entry is free only once it has been polled.
//! - Destroying or resetting a queue pair discards its unpolled completions, receives included.
//! - A failed completion has no valid `opcode` or `byte_len`.
//! - Nothing is sent again. A request that finds its peer not yet in RTR fails after 50 ms, and one
//!   that finds no receive fails at once unless `rnr_retry` is 7.
//! - Both ends must set the same path MTU, and a region's `lkey` and `rkey` differ.
//!
//! # Settings
//!
//! `SIMULATED_VERBS` is read once, and holds `key=value` words separated by spaces.
//!
//! | Word | Meaning | Default |
//! |---|---|---|
//! | `ports=SPEC;SPEC;...` | The ports; `ports=` alone means no device | `sim0/1/up/eth/v2@fe80::1,v2@192.0.2.1` |
//! | `mtu=256..4096` | The MTU of every port | 4096 |
//! | `largest=BYTES` | `max_msg_sz` | 1 GiB |
//! | `inline=BYTES` | Above this, `ibv_create_qp` fails with `EINVAL` | 256 |
//! | `depth=N` | `max_qp_wr` and `max_srq_wr` | 16384 |
//! | `locked=BYTES` | Beyond this many registered bytes, `ibv_reg_mr` fails with `ENOMEM` | unlimited |
//! | `fork=unneeded\|disabled` | The fork status before `ibv_fork_init` | `unneeded` |
//! | `transport=ib\|iwarp` | `ibv_device.transport_type` | `ib` |
//! | `fail=FUNCTION:N[:ERRNO]` | Call N of a function or op fails, or every call if N is 0. ERRNO is a number or a common name. May be repeated | `ENOMEM` |
//! | `break=N` | Request N that the adapter executes fails with `RETRY_EXC_ERR`, and its queue pair with it. A send is lost; half of a write lands | |
//! | `delivered=yes\|no` | Whether that request reaches the peer whole first | `no` |
//! | `fatal=N` | From call N of `post_send` on, requests vanish, and only an asynchronous event says so | |
//! | `delay=MICROSECONDS` | The longest seeded-random wait before each request | 0 |
//! | `seed=N` | Gives those waits | 1 |
//!
//! Calls and requests count from 1, over the whole process.
//!
//! A SPEC is `DEVICE/PORT/STATE/LAYER/ENTRIES`, with STATE `up` or `down` and LAYER `ib` or `eth`.
//! For `ib`, ENTRIES is `LID#NET`. For `eth` it is the GID table, separated by commas: `-` for a
//! gap, or `v1@ADDRESS#NET` or `v2@ADDRESS#NET`. `#NET` names a physical network, `a` if left out.
//! Two queue pairs reach each other if their entries agree in type, address family and network, and
//! each addresses the entry that the other uses. Processes may have equal addresses.
//!
//! # Counters
//!
//! `simulated_verbs_count(name: *const c_char) -> u64` reads a counter of this process.
//!
//! | Name | Counts |
//! |---|---|
//! | `sends`, `writes`, `inline`, `signalled` | Requests posted |
//! | `written_bytes` | Bytes in the writes posted |
//! | `registrations` | Calls of `ibv_reg_mr` that succeeded |
//! | `registered_bytes`, `remote_writable_bytes` | Bytes registered now |
//! | `live_objects` | Contexts, domains, regions, channels and queues not yet destroyed |
//! | `rnr_waits` | Sends that arrived here and had to wait for a receive |
#![allow(unsafe_code)]

#[macro_use]
mod violation;

mod adapter;
mod completions;
mod counters;
mod exports;
mod faults;
#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
#[rustfmt::skip]
#[path = "../../../src/sys/verbs/ffi.rs"]
mod ffi;
mod memory;
mod objects;
mod packet;
mod ports;
mod queue_pair;
mod receive_queue;
mod requester;
mod responder;
mod send_queue;
mod settings;
mod simulator;
mod socket;
#[cfg(test)]
mod tests;
mod transitions;
