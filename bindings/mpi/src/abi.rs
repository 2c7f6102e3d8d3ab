//! The types and values of the standard ABI (MPI 5.0, chapter 20).

#![allow(dead_code, reason = "the header has them all")]

use std::ffi::{c_int, c_void};

pub type MPI_Aint = isize;
pub type MPI_Count = i64;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct MPI_Status {
    pub source: c_int,
    pub tag: c_int,
    pub error: c_int,
    pub is_cancelled: c_int,
    /// In bytes. A status is aligned only as an `int`.
    pub len: [u8; 8],
    pub unused: [c_int; 2],
}

pub type MPI_User_function =
    unsafe extern "C" fn(*const c_void, *mut c_void, *mut c_int, *mut MPI_Datatype);
pub type MPI_Comm_errhandler_function = unsafe extern "C" fn(*mut MPI_Comm, *mut c_int, ...);
pub type MPI_Comm_copy_attr_function = unsafe extern "C" fn(
    MPI_Comm,
    c_int,
    *mut c_void,
    *mut c_void,
    *mut *mut c_void,
    *mut c_int,
) -> c_int;
pub type MPI_Comm_delete_attr_function =
    unsafe extern "C" fn(MPI_Comm, c_int, *mut c_void, *mut c_void) -> c_int;

pub const IN_PLACE: usize = 1;
pub const BUFFER_AUTOMATIC: usize = 2;
pub const COMM_DUP_FN: usize = 1;

/// C sees a handle as a pointer.
macro_rules! handles {
    ($type:ident: $($name:ident = $value:literal),* $(,)?) => {
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $type(pub usize);

        $(pub const $name: $type = $type($value);)*

        impl $type {
            pub const NAMES: &[(Self, &str)] = &[$(($name, stringify!($name))),*];
        }

        impl From<usize> for $type {
            fn from(value: usize) -> Self {
                Self(value)
            }
        }

        impl From<$type> for usize {
            fn from(handle: $type) -> Self {
                handle.0
            }
        }
    };
}

macro_rules! integers {
    ($list:ident: $($name:ident = $value:literal),* $(,)?) => {
        $(pub const $name: c_int = $value;)*
        pub const $list: &[(c_int, &str)] = &[$(($name, stringify!($name))),*];
    };
}

handles! { MPI_Op:
    MPI_OP_NULL = 0x20, MPI_SUM = 0x21, MPI_MIN = 0x22, MPI_MAX = 0x23, MPI_PROD = 0x24,
    MPI_BAND = 0x28, MPI_BOR = 0x29, MPI_BXOR = 0x2a, MPI_LAND = 0x30, MPI_LOR = 0x31,
    MPI_LXOR = 0x32, MPI_MINLOC = 0x38, MPI_MAXLOC = 0x39, MPI_REPLACE = 0x3c, MPI_NO_OP = 0x3d,
}
handles! { MPI_Comm: MPI_COMM_NULL = 0x100, MPI_COMM_WORLD = 0x101, MPI_COMM_SELF = 0x102 }
handles! { MPI_Group: MPI_GROUP_NULL = 0x108, MPI_GROUP_EMPTY = 0x109 }
handles! { MPI_Win: MPI_WIN_NULL = 0x110 }
handles! { MPI_File: MPI_FILE_NULL = 0x118 }
handles! { MPI_Session: MPI_SESSION_NULL = 0x120 }
handles! { MPI_Message: MPI_MESSAGE_NULL = 0x128, MPI_MESSAGE_NO_PROC = 0x129 }
handles! { MPI_Info: MPI_INFO_NULL = 0x130, MPI_INFO_ENV = 0x131 }
handles! { MPI_Errhandler:
    MPI_ERRHANDLER_NULL = 0x140, MPI_ERRORS_ARE_FATAL = 0x141, MPI_ERRORS_ABORT = 0x142,
    MPI_ERRORS_RETURN = 0x143,
}
handles! { MPI_Request: MPI_REQUEST_NULL = 0x180 }
handles! { MPI_Datatype:
    MPI_DATATYPE_NULL = 0x200, MPI_AINT = 0x201, MPI_COUNT = 0x202, MPI_OFFSET = 0x203,
    MPI_PACKED = 0x207, MPI_SHORT = 0x208, MPI_INT = 0x209, MPI_LONG = 0x20a,
    MPI_LONG_LONG_INT = 0x20b, MPI_LONG_LONG = 0x20b, MPI_UNSIGNED_SHORT = 0x20c,
    MPI_UNSIGNED = 0x20d, MPI_UNSIGNED_LONG = 0x20e, MPI_UNSIGNED_LONG_LONG = 0x20f,
    MPI_FLOAT = 0x210, MPI_C_COMPLEX = 0x212, MPI_C_FLOAT_COMPLEX = 0x212,
    MPI_CXX_FLOAT_COMPLEX = 0x213, MPI_DOUBLE = 0x214, MPI_C_DOUBLE_COMPLEX = 0x216,
    MPI_CXX_DOUBLE_COMPLEX = 0x217, MPI_LOGICAL = 0x218, MPI_INTEGER = 0x219, MPI_REAL = 0x21a,
    MPI_COMPLEX = 0x21b, MPI_DOUBLE_PRECISION = 0x21c, MPI_DOUBLE_COMPLEX = 0x21d,
    MPI_CHARACTER = 0x21e, MPI_LONG_DOUBLE = 0x220, MPI_C_LONG_DOUBLE_COMPLEX = 0x224,
    MPI_CXX_LONG_DOUBLE_COMPLEX = 0x225, MPI_FLOAT_INT = 0x228, MPI_DOUBLE_INT = 0x229,
    MPI_LONG_INT = 0x22a, MPI_2INT = 0x22b, MPI_SHORT_INT = 0x22c, MPI_LONG_DOUBLE_INT = 0x22d,
    MPI_2REAL = 0x230, MPI_2DOUBLE_PRECISION = 0x231,
    MPI_2INTEGER = 0x232, MPI_C_BOOL = 0x238, MPI_CXX_BOOL = 0x239, MPI_WCHAR = 0x23c,
    MPI_INT8_T = 0x240, MPI_UINT8_T = 0x241, MPI_CHAR = 0x243, MPI_SIGNED_CHAR = 0x244,
    MPI_UNSIGNED_CHAR = 0x245, MPI_BYTE = 0x247, MPI_INT16_T = 0x248, MPI_UINT16_T = 0x249,
    MPI_INT32_T = 0x250, MPI_UINT32_T = 0x251, MPI_INT64_T = 0x258, MPI_UINT64_T = 0x259,
    MPI_INTEGER1 = 0x2c1, MPI_INTEGER2 = 0x2c9, MPI_INTEGER4 = 0x2d1, MPI_REAL4 = 0x2d2,
    MPI_INTEGER8 = 0x2d9, MPI_REAL8 = 0x2da, MPI_COMPLEX8 = 0x2db, MPI_COMPLEX16 = 0x2e3,
}

integers! { ERROR_CLASSES:
    MPI_SUCCESS = 0, MPI_ERR_BUFFER = 1, MPI_ERR_COUNT = 2, MPI_ERR_TYPE = 3, MPI_ERR_TAG = 4,
    MPI_ERR_COMM = 5, MPI_ERR_RANK = 6, MPI_ERR_REQUEST = 7, MPI_ERR_ROOT = 8, MPI_ERR_GROUP = 9,
    MPI_ERR_OP = 10, MPI_ERR_TOPOLOGY = 11, MPI_ERR_DIMS = 12, MPI_ERR_ARG = 13,
    MPI_ERR_UNKNOWN = 14, MPI_ERR_TRUNCATE = 15, MPI_ERR_OTHER = 16, MPI_ERR_INTERN = 17,
    MPI_ERR_PENDING = 18, MPI_ERR_IN_STATUS = 19, MPI_ERR_ACCESS = 20, MPI_ERR_AMODE = 21,
    MPI_ERR_ASSERT = 22, MPI_ERR_BAD_FILE = 23, MPI_ERR_BASE = 24, MPI_ERR_CONVERSION = 25,
    MPI_ERR_DISP = 26, MPI_ERR_DUP_DATAREP = 27, MPI_ERR_FILE_EXISTS = 28, MPI_ERR_FILE_IN_USE = 29,
    MPI_ERR_FILE = 30, MPI_ERR_INFO_KEY = 31, MPI_ERR_INFO_NOKEY = 32, MPI_ERR_INFO_VALUE = 33,
    MPI_ERR_INFO = 34, MPI_ERR_IO = 35, MPI_ERR_KEYVAL = 36, MPI_ERR_LOCKTYPE = 37,
    MPI_ERR_NAME = 38, MPI_ERR_NO_MEM = 39, MPI_ERR_NOT_SAME = 40, MPI_ERR_NO_SPACE = 41,
    MPI_ERR_NO_SUCH_FILE = 42, MPI_ERR_PORT = 43, MPI_ERR_QUOTA = 44, MPI_ERR_READ_ONLY = 45,
    MPI_ERR_RMA_ATTACH = 46, MPI_ERR_RMA_CONFLICT = 47, MPI_ERR_RMA_RANGE = 48,
    MPI_ERR_RMA_SHARED = 49, MPI_ERR_RMA_SYNC = 50, MPI_ERR_SERVICE = 51, MPI_ERR_SIZE = 52,
    MPI_ERR_SPAWN = 53, MPI_ERR_UNSUPPORTED_DATAREP = 54, MPI_ERR_UNSUPPORTED_OPERATION = 55,
    MPI_ERR_WIN = 56, MPI_ERR_RMA_FLAVOR = 57, MPI_ERR_PROC_ABORTED = 58,
    MPI_ERR_VALUE_TOO_LARGE = 59, MPI_ERR_SESSION = 60, MPI_ERR_ERRHANDLER = 61, MPI_ERR_ABI = 62,
    MPI_ERR_LASTCODE = 0x3fff,
}
integers! { VERSIONS:
    MPI_VERSION = 5, MPI_SUBVERSION = 0, MPI_ABI_VERSION = 1, MPI_ABI_SUBVERSION = 0,
}
integers! { LENGTHS:
    MPI_MAX_ERROR_STRING = 512, MPI_MAX_INFO_KEY = 256, MPI_MAX_INFO_VAL = 1024,
    MPI_MAX_LIBRARY_VERSION_STRING = 8192, MPI_MAX_OBJECT_NAME = 128, MPI_MAX_PROCESSOR_NAME = 256,
    MPI_BSEND_OVERHEAD = 512,
}
integers! { SPECIAL_NUMBERS:
    MPI_ANY_SOURCE = -1, MPI_ANY_TAG = -2, MPI_PROC_NULL = -3, MPI_ROOT = -4,
    MPI_UNDEFINED = -32766,
}
integers! { THREAD_LEVELS:
    MPI_THREAD_SINGLE = 0, MPI_THREAD_FUNNELED = 1024, MPI_THREAD_SERIALIZED = 2048,
    MPI_THREAD_MULTIPLE = 4096,
}
integers! { CHOICES:
    MPI_ORDER_C = 12, MPI_ORDER_FORTRAN = 15, MPI_IDENT = 201, MPI_CONGRUENT = 202,
    MPI_SIMILAR = 203, MPI_UNEQUAL = 204, MPI_CART = 211, MPI_GRAPH = 212, MPI_DIST_GRAPH = 213,
    MPI_COMM_TYPE_SHARED = 221, MPI_COMM_TYPE_HW_UNGUIDED = 222, MPI_COMM_TYPE_HW_GUIDED = 223,
    MPI_COMM_TYPE_RESOURCE_GUIDED = 224,
}
integers! { ATTRIBUTE_KEYS:
    MPI_KEYVAL_INVALID = 0, MPI_TAG_UB = 501, MPI_IO = 502, MPI_HOST = 503,
    MPI_WTIME_IS_GLOBAL = 504, MPI_APPNUM = 505, MPI_LASTUSEDCODE = 506, MPI_UNIVERSE_SIZE = 507,
}
