//! Negotiating libamdf's tables, and calling through them.

use std::ffi::{c_char, c_void};
use std::ptr;

use hrx_install::Library;

use super::abi::{self, Status};
use crate::error::{Error, Result};

/// Calls an entry of a negotiated table and returns its status. Use it in an `unsafe` block.
macro_rules! status {
    ($table:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $table.$name.expect("negotiation checks every entry")($($argument),*)
    };
}

/// Like `status!`, with a failure as an error.
macro_rules! call {
    ($table:expr, $name:ident($($argument:expr),* $(,)?)) => {
        $crate::backends::amdf::api::check(stringify!($name), status!($table, $name($($argument),*)))
    };
}

/// Like `call!`, for an entry whose last argument is its output, which this returns.
macro_rules! output {
    ($table:expr, $name:ident($($argument:expr),* $(,)?)) => {{
        let mut output = Default::default();
        call!($table, $name($($argument,)* &raw mut output)).map(|()| output)
    }};
}

/// Copies of the tables, in which every entry that hrx calls is present.
#[derive(Clone, Copy)]
pub struct Tables {
    pub core: abi::Api,
    pub gpu: abi::GpuApi,
    /// Absent if the library was built without NPU support.
    pub xdna: Option<abi::XdnaApi>,
}

impl Tables {
    pub fn negotiate(library: &Library) -> Result<Self> {
        // SAFETY: a library with this ABI exports this function, and is never unloaded.
        let query: abi::QueryApi = unsafe { library.symbol(abi::ENTRY_POINT)? };
        // SAFETY: the output is a place for a pointer.
        let core = table("core", abi::ABI_VERSION, |min, max, out| unsafe {
            query(min, max, out.cast())
        })?;
        let core: abi::Api = complete("core", core, abi::Api::missing)?;
        // SAFETY: as above.
        let extension =
            |id| move |min, max, out| unsafe { status!(core, query_extension(id, min, max, out)) };
        let gpu = table("GPU", abi::GPU_EXTENSION_VERSION_2, extension(abi::EXTENSION_GPU))?;
        let xdna = table("XDNA", abi::XDNA_EXTENSION_VERSION_2, extension(abi::EXTENSION_XDNA))?;
        Ok(Self {
            core,
            gpu: complete("GPU", gpu, abi::GpuApi::missing)?,
            xdna: xdna
                .map(|xdna| complete("XDNA", Some(xdna), abi::XdnaApi::missing))
                .transpose()?,
        })
    }
}

/// Asks for one version of a table. `None` means that the library was built without it.
fn table<T: Copy>(
    name: &'static str,
    version: u32,
    query: impl Fn(u32, u32, *mut *const c_void) -> Status,
) -> Result<Option<T>> {
    let mut table = ptr::null();
    let status = match query(version, version, &raw mut table) {
        abi::STATUS_CODE_UNSUPPORTED => return Ok(None),
        // Take any version, only to say which one it is.
        abi::STATUS_CODE_VERSION_MISMATCH => query(1, u32::MAX, &raw mut table),
        status => status,
    };
    check("negotiating with libamdf", status)?;
    if table.is_null() {
        return Ok(None);
    }
    // SAFETY: every version of every table opens with its size and its version.
    let [size, found] = unsafe { table.cast::<[u32; 2]>().read() };
    if found != version {
        return Err(Error::AbiVersion { table: name, found, supported: version });
    }
    if (size as usize) < size_of::<T>() {
        return Err(Error::AbiTable {
            table: name,
            defect: format!("has {size} bytes, not {}", size_of::<T>()),
        });
    }
    // SAFETY: the table has this version's layout and at least its size.
    Ok(Some(unsafe { table.cast::<T>().read() }))
}

fn complete<T>(
    name: &'static str,
    table: Option<T>,
    missing: fn(&T) -> Option<&'static str>,
) -> Result<T> {
    let table =
        table.ok_or_else(|| Error::AbiTable { table: name, defect: "is missing".into() })?;
    match missing(&table) {
        Some(entry) => Err(Error::AbiTable { table: name, defect: format!("lacks {entry}") }),
        None => Ok(table),
    }
}

#[inline]
pub fn check(call: &'static str, status: Status) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(error(call, status)) }
}

#[cold]
fn error(call: &'static str, status: Status) -> Error {
    const ENOMEM: Status = (abi::STATUS_DOMAIN_ERRNO as Status) << 32 | 12;
    match status {
        abi::STATUS_CODE_RESOURCE_EXHAUSTED | ENOMEM => Error::OutOfMemory { call },
        abi::STATUS_CODE_DEVICE_LOST => Error::DeviceLost { cause: format!("{call} reported it") },
        _ => Error::Driver { call, status: describe(status) },
    }
}

pub fn describe(status: Status) -> String {
    let (domain, code) = ((status >> 32) as u32, status as u32);
    let name = match status {
        abi::STATUS_CODE_INVALID_ARGUMENT => "INVALID_ARGUMENT",
        abi::STATUS_CODE_OUT_OF_RANGE => "OUT_OF_RANGE",
        abi::STATUS_CODE_UNSUPPORTED => "UNSUPPORTED",
        abi::STATUS_CODE_NOT_FOUND => "NOT_FOUND",
        abi::STATUS_CODE_RESOURCE_EXHAUSTED => "RESOURCE_EXHAUSTED",
        abi::STATUS_CODE_BUSY => "BUSY",
        abi::STATUS_CODE_DEADLINE_EXCEEDED => "DEADLINE_EXCEEDED",
        abi::STATUS_CODE_PERMISSION_DENIED => "PERMISSION_DENIED",
        abi::STATUS_CODE_DEVICE_LOST => "DEVICE_LOST",
        abi::STATUS_CODE_VERSION_MISMATCH => "VERSION_MISMATCH",
        abi::STATUS_CODE_BUFFER_TOO_SMALL => "BUFFER_TOO_SMALL",
        abi::STATUS_CODE_FAILED_PRECONDITION => "FAILED_PRECONDITION",
        abi::STATUS_CODE_INTERNAL => "INTERNAL",
        _ => {
            return match domain {
                abi::STATUS_DOMAIN_API => format!("libamdf status {code}"),
                abi::STATUS_DOMAIN_FIRMWARE => format!("firmware status {code:#x}"),
                abi::STATUS_DOMAIN_ERRNO => {
                    std::io::Error::from_raw_os_error(code.cast_signed()).to_string()
                }
                _ => format!("status {code:#x} of domain {domain}"),
            };
        }
    };
    name.to_owned()
}

/// Runs an enumeration, which takes a capacity, an array and a place for the total. The total can
/// grow between calls, and whether counting succeeds differs from one enumeration to the next.
pub fn enumerate<T: Copy + Default>(
    call: &'static str,
    list: impl Fn(u32, *mut T, *mut u32) -> Status,
) -> Result<Vec<T>> {
    let mut items = Vec::new();
    for _ in 0..8 {
        let mut total = 0;
        let array = if items.is_empty() { ptr::null_mut() } else { items.as_mut_ptr() };
        let status = list(items.len() as u32, array, &raw mut total);
        if status != abi::STATUS_CODE_BUFFER_TOO_SMALL {
            check(call, status)?;
        }
        let complete = total as usize <= items.len();
        items.resize(total as usize, T::default());
        if complete {
            return Ok(items);
        }
    }
    Err(error(call, abi::STATUS_CODE_BUFFER_TOO_SMALL))
}

/// The text in a fixed field, which need not end in a NUL.
pub fn text(field: &[c_char]) -> String {
    let bytes: Vec<u8> =
        field.iter().map(|&byte| byte.to_ne_bytes()[0]).take_while(|byte| *byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// A libamdf handle.
pub struct Handle<T>(pub *mut T);

// SAFETY: libamdf's calls are thread-safe, but for destruction, which its owner does in `drop`.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

/// After a failed destruction, keeps for ever what the object depended on.
pub fn leak_on_failure<T: Clone>(status: Status, dependency: &T) {
    if status != 0 {
        std::mem::forget(dependency.clone());
    }
}
