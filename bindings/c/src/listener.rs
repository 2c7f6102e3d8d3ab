//! Connections between processes that no launcher started together.

use std::ffi::{CString, c_char, c_int};
use std::mem::MaybeUninit;

use nearwire::Listener;

use crate::arguments::{create, deadline, given, text};
use crate::channel::nw_channel;
use crate::error::guard;
use crate::start::{nw_config, settings};

/// Accepts connections.
pub struct nw_listener(Listener, CString);

/// Listens at "local:NAME", "unix:PATH" or "HOST:PORT".
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_listen(
    config: Option<&nw_config>,
    address: *const c_char,
    listener: Option<&mut MaybeUninit<Option<Box<nw_listener>>>>,
) -> c_int {
    // SAFETY: the caller's promise.
    let listen = || settings(config)?.listen(unsafe { text("address", address) }?);
    let with_address = |listener: Listener| {
        let address = CString::new(listener.address()).unwrap_or_default();
        Box::new(nw_listener(listener, address))
    };
    guard(|| create("listener", listener, || listen().map(with_address)))
}

/// Where it listens, with the port that was chosen for port 0. The text lasts as long as the listener.
#[unsafe(no_mangle)]
pub extern "C" fn nw_listener_address(listener: Option<&nw_listener>) -> *const c_char {
    listener.map_or(c"", |listener| &listener.1).as_ptr()
}

/// Waits for a client. Its channel shares the listener's endpoint, and outlives the listener.
#[unsafe(no_mangle)]
pub extern "C" fn nw_accept(
    listener: Option<&nw_listener>,
    timeout: f64,
    channel: Option<&mut MaybeUninit<Option<Box<nw_channel>>>>,
) -> c_int {
    let accept = || given("listener", listener)?.0.accept_deadline(deadline(timeout)?);
    guard(|| create("channel", channel, || accept().map(nw_channel::of_connection)))
}

/// A channel that receives from whichever accepted client sends first.
#[unsafe(no_mangle)]
pub extern "C" fn nw_listener_any(
    listener: Option<&nw_listener>,
    channel: Option<&mut MaybeUninit<Option<Box<nw_channel>>>>,
) -> c_int {
    guard(|| {
        create("channel", channel, || Ok(nw_channel::of_any(given("listener", listener)?.0.any())))
    })
}

/// Stops listening, and ends the handle.
#[unsafe(no_mangle)]
pub extern "C" fn nw_listener_free(listener: Option<&mut Option<Box<nw_listener>>>) -> c_int {
    guard(|| given("listener", listener).map(|listener| *listener = None))
}

/// Waits for a listener to appear at the address, and to accept.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_connect(
    config: Option<&nw_config>,
    address: *const c_char,
    timeout: f64,
    channel: Option<&mut MaybeUninit<Option<Box<nw_channel>>>>,
) -> c_int {
    let connect = || {
        // SAFETY: the caller's promise.
        let address = unsafe { text("address", address) }?;
        settings(config)?.connect_deadline(address, deadline(timeout)?)
    };
    guard(|| create("channel", channel, || connect().map(nw_channel::of_connection)))
}
