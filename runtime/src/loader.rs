//! The dynamic loader. Libraries are bound at once, privately, and never unloaded.

#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use libloading::os::unix as dl;

use crate::error::{Error, Result};
use crate::manifest::LibraryEntry;
use crate::{Bundle, Digest, host};

const RTLD_NOLOAD: c_int = 4;
const RTLD_DI_LINKMAP: c_int = 2;

/// A process has one copy of each of these, and a Rust or C++ program brings its own.
const PROCESS_WIDE: [&str; 2] = ["libgcc_s.so.1", "libstdc++.so.6"];

/// The start of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    address: usize,
    name: *const c_char,
}

unsafe extern "C" {
    fn dlinfo(handle: *mut c_void, request: c_int, info: *mut c_void) -> c_int;
}

#[derive(Debug)]
struct Loaded {
    handle: dl::Library,
    path: PathBuf,
    digest: Digest,
    abi: Option<String>,
    /// Keeps the bundle's lease, so that `hrx gc` leaves its files alone.
    #[cfg_attr(not(feature = "exec"), expect(dead_code))]
    bundle: Bundle,
}

/// Everything loaded so far. Compilers and drivers leave threads and exit handlers behind, so
/// unloading them is never safe, and a symbol stays valid for the life of the process.
static LOADED: Mutex<Vec<&'static Loaded>> = Mutex::new(Vec::new());

/// A loaded library of a [`Bundle`]. It stays loaded until the process ends.
#[derive(Clone, Debug)]
pub struct Library(&'static Loaded);

impl Library {
    /// Its file.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// The digest of its file.
    pub fn digest(&self) -> Digest {
        self.0.digest
    }

    /// The interface that the manifest says it offers, such as `vulkan-1`.
    pub fn abi(&self) -> Option<&str> {
        self.0.abi.as_deref()
    }

    /// The bundle that it was loaded from.
    #[cfg(feature = "exec")]
    pub(crate) fn bundle(&self) -> &Bundle {
        &self.0.bundle
    }

    /// Looks up the function or static called `name`.
    ///
    /// # Safety
    ///
    /// `T` must be an `unsafe extern "C" fn` type with the function's true signature, or a raw
    /// pointer to the static's true type.
    pub unsafe fn symbol<T: Copy>(&self, name: &CStr) -> Result<T> {
        const { assert!(size_of::<T>() == size_of::<*mut c_void>(), "a symbol is a pointer") };
        // SAFETY: any symbol's address can be held as an untyped pointer.
        let found = unsafe { self.0.handle.get::<*mut c_void>(name) };
        match found.ok().map(|symbol| *symbol).filter(|address| !address.is_null()) {
            // SAFETY: the sizes match, the address is not null, the caller vouches for the type,
            // and the library is never unloaded.
            Some(address) => Ok(unsafe { std::mem::transmute_copy(&address) }),
            None => Err(Error::MissingSymbol {
                path: self.0.path.clone(),
                symbol: name.to_string_lossy().into_owned(),
            }),
        }
    }
}

/// Loads `entry` from `path`. The bundled libraries that it needs must be loaded already: the
/// dynamic loader then takes those by their sonames, and never searches `LD_LIBRARY_PATH` for them.
pub(crate) fn load(
    bundle: &Bundle,
    entry: &LibraryEntry,
    path: PathBuf,
    digest: Digest,
) -> Result<Library> {
    let mut loaded = LOADED.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(known) = loaded.iter().find(|known| known.path == path && known.abi == entry.abi) {
        return Ok(Library(known));
    }
    // SAFETY: loading runs the library's initialisers. It is either checked against a manifest
    // that the user trusts, or a local build that the user named in the environment.
    let handle = unsafe { dl::Library::open(Some(&path), dl::RTLD_NOW | dl::RTLD_LOCAL) }.map_err(
        |error| match host::check(bundle.manifest()) {
            _ if host::is_noexec(&path) => Error::NoExec { path: path.clone() },
            Err(cause) => cause,
            Ok(()) => Error::Load { path: path.clone(), reason: reason(&error) },
        },
    )?;
    let new = Box::leak(Box::new(Loaded {
        handle,
        path,
        digest,
        abi: entry.abi.clone(),
        bundle: bundle.clone(),
    }));
    loaded.push(new);
    Ok(Library(new))
}

/// Fails if a library that needs `soname` would get something other than `library`.
pub(crate) fn check_unshadowed(library: &Library, soname: &str) -> Result<()> {
    if PROCESS_WIDE.contains(&soname) || soname.contains('/') {
        return Ok(());
    }
    // SAFETY: with RTLD_NOLOAD nothing is loaded, so no code runs.
    let first = unsafe { dl::Library::open(Some(soname), dl::RTLD_LAZY | RTLD_NOLOAD) };
    match first.ok().and_then(path_of) {
        Some(other)
            if other != library.path()
                && crate::digest::hash_file(&other).ok() != Some(library.digest()) =>
        {
            Err(Error::Shadowed { path: library.path().to_owned(), other })
        }
        _ => Ok(()),
    }
}

/// The file that this process gets for the host library `soname`, or the loader's complaint.
pub fn find_host_library(soname: &str) -> Result<PathBuf, String> {
    // SAFETY: this loads a library from the host's own search path, as loading the bundle would.
    let library = unsafe { dl::Library::open(Some(soname), dl::RTLD_LAZY | dl::RTLD_LOCAL) };
    Ok(path_of(library.map_err(|error| reason(&error))?).unwrap_or_else(|| soname.into()))
}

/// The file behind `library`, which stays loaded.
fn path_of(library: dl::Library) -> Option<PathBuf> {
    let mut map: *const LinkMap = std::ptr::null();
    // SAFETY: the handle is open and never closed, and this request writes one pointer.
    let failed = unsafe { dlinfo(library.into_raw(), RTLD_DI_LINKMAP, (&raw mut map).cast()) } != 0;
    if failed || map.is_null() {
        return None;
    }
    // SAFETY: the link map, and the C string that it names, live as long as the library is loaded.
    let name = unsafe { CStr::from_ptr((*map).name) };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

/// The version of this process's glibc. There is none under another C library.
pub(crate) fn glibc_version() -> Option<String> {
    let program = dl::Library::this();
    // SAFETY: this is the signature that glibc declares.
    let version =
        unsafe { program.get::<unsafe extern "C" fn() -> *const c_char>(c"gnu_get_libc_version") }
            .ok()?;
    // SAFETY: the function takes nothing and returns a static C string.
    let version = unsafe { CStr::from_ptr(version()) }.to_string_lossy();
    Some(version.split(|c: char| !c.is_ascii_digit() && c != '.').next()?.to_owned())
}

fn reason(error: &libloading::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}
