//! The few calls of a PMIx client that start-up needs, from a library loaded at run time.
//!
//! The layouts and constants are those of the PMIx standard's ABI, the same since version 3.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;
use std::sync::mpsc::{Sender, channel};
use std::time::Duration;

use libloading::Library;

const BOOL: u16 = 1;
const STRING: u16 = 3;
const UINT32: u16 = 14;
const GLOBAL_SCOPE: u8 = 3;
const DONE_AT_ONCE: c_int = -157;
const ALL_RANKS: u32 = u32::MAX - 1;

#[derive(Clone, Copy)]
#[repr(C)]
struct Process {
    namespace: [u8; 256],
    rank: u32,
}

#[repr(C)]
struct Value {
    kind: u16,
    /// A union, whose members all start at its first byte.
    data: [usize; 3],
}

#[repr(C)]
struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

impl Info {
    fn new(name: &str, kind: u16, number: usize) -> Self {
        let mut key = [0; 512];
        key[..name.len()].copy_from_slice(name.as_bytes());
        Self { key, flags: 0, value: Value { kind, data: [number.to_le(), 0, 0] } }
    }
}

type Init = unsafe extern "C" fn(*mut Process, *const Info, usize) -> c_int;
type Put = unsafe extern "C" fn(u8, *const c_char, *mut Value) -> c_int;
type Commit = unsafe extern "C" fn() -> c_int;
type Done = unsafe extern "C" fn(c_int, *mut Sender<c_int>);
type Fence = unsafe extern "C" fn(
    *const Process,
    usize,
    *const Info,
    usize,
    Done,
    *mut Sender<c_int>,
) -> c_int;
type Get = unsafe extern "C" fn(
    *const Process,
    *const c_char,
    *const Info,
    usize,
    *mut *mut Value,
) -> c_int;
type Finalize = unsafe extern "C" fn(*const Info, usize) -> c_int;
type ErrorString = unsafe extern "C" fn(c_int) -> *const c_char;

/// Calls a function of the library by name, and turns its status into a `Result`.
macro_rules! call {
    ($client:expr, $name:literal as $type:ty, $($argument:expr),*) => {
        $client.library.get::<$type>($name).map_err(|error| error.to_string()).and_then(|function| {
            $client.check($name, function($($argument),*))
        })
    };
}

/// A connection to the launcher. The library runs a thread until [`Self::finalize`].
pub struct Client {
    /// Never unloaded, since it leaves handlers for exit behind.
    library: &'static Library,
    own: Process,
}

impl Client {
    pub fn open(path: &Path) -> Result<Self, String> {
        super::check_can_load()?;
        // SAFETY: the library is the launcher's own, or the system's.
        let library = unsafe { Library::new(path) }.map_err(|error| {
            format!(
                "{}, and its directory may be missing from LD_LIBRARY_PATH",
                super::with_cause(&error)
            )
        })?;
        let mut own = Process { namespace: [0; 256], rank: 0 };
        let client = Self { library: Box::leak(library.into()), own };
        // SAFETY: the call has this type, and fills in `own`.
        unsafe { call!(client, "PMIx_Init" as Init, &mut own, ptr::null(), 0) }?;
        Ok(Self { own, ..client })
    }

    fn check(&self, name: &str, status: c_int) -> Result<(), String> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: the call has this type, and gives a static string for any status.
        let text = unsafe {
            let describe = self.library.get::<ErrorString>("PMIx_Error_string");
            describe.map_or(c"an error", |describe| CStr::from_ptr(describe(status)))
        };
        Err(format!("{name} gave {}", text.to_string_lossy()))
    }

    pub fn rank(&self) -> usize {
        self.own.rank as usize
    }

    pub fn size(&self) -> Result<usize, String> {
        self.get(ALL_RANKS, c"pmix.job.size", UINT32).map(|number| number as u32 as usize)
    }

    /// Publishes a value, for other ranks to read after the next fence.
    pub fn put(&self, key: &CStr, text: CString) -> Result<(), String> {
        let mut value = Value { kind: STRING, data: [text.as_ptr().expose_provenance(), 0, 0] };
        // SAFETY: the calls have these types, and the first copies the value.
        unsafe {
            call!(self, "PMIx_Put" as Put, GLOBAL_SCOPE, key.as_ptr(), &mut value)?;
            call!(self, "PMIx_Commit" as Commit,)
        }
    }

    /// Keeps its own time, since a launcher's `pmix.timeout` ends once this node's ranks have come.
    pub fn fence(&self, timeout: Option<Duration>) -> Result<(), String> {
        unsafe extern "C" fn done(status: c_int, sender: *mut Sender<c_int>) {
            // SAFETY: it is the box made below, and the library calls this at most once.
            _ = unsafe { Box::from_raw(sender) }.send(status);
        }
        let (sender, receiver) = channel();
        let sender = Box::into_raw(Box::new(sender));
        // Leaked, since the library may read it until a fence that we gave up on ends.
        let collect = Box::leak(Box::new(Info::new("pmix.collect", BOOL, 1)));
        // SAFETY: the call has this type. No processes means all of the job's.
        let status = unsafe {
            let fence = self.library.get::<Fence>("PMIx_Fence_nb");
            fence.map_err(|error| error.to_string())?(ptr::null(), 0, collect, 1, done, sender)
        };
        let status = match status {
            0 => receiver
                .recv_timeout(timeout.unwrap_or(Duration::MAX))
                .map_err(|_| "not every rank joined within NEARWIRE_START_TIMEOUT")?,
            DONE_AT_ONCE => 0,
            error => error,
        };
        self.check("PMIx_Fence", status)
    }

    pub fn text(&self, rank: usize, key: &CStr) -> Result<Vec<u8>, String> {
        let text =
            ptr::with_exposed_provenance_mut::<c_char>(self.get(rank as u32, key, STRING)?);
        // SAFETY: a value of this kind is a string from `malloc` that is now ours, or null.
        unsafe {
            let bytes = text.as_ref().map(|_| CStr::from_ptr(text).to_bytes().to_vec());
            libc::free(text.cast());
            Ok(bytes.unwrap_or_default())
        }
    }

    /// The first word of a value of the given kind.
    fn get(&self, rank: u32, key: &CStr, kind: u16) -> Result<usize, String> {
        let (process, mut found) = (Process { rank, ..self.own }, ptr::null_mut());
        // SAFETY: the call has this type, and on success gives a value from `malloc`.
        let value = unsafe {
            call!(self, "PMIx_Get" as Get, &process, key.as_ptr(), ptr::null(), 0, &mut found)?;
            let value = found.read();
            libc::free(found.cast::<c_void>());
            value
        };
        (value.kind == kind).then_some(value.data[0]).ok_or(format!("{key:?} has the wrong type"))
    }

    pub fn finalize(&self) -> Result<(), String> {
        // SAFETY: the call has this type.
        unsafe { call!(self, "PMIx_Finalize" as Finalize, ptr::null(), 0) }
    }
}
