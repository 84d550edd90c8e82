//! The dynamic loader. Libraries are bound at once, privately, and never unloaded.

#![allow(unsafe_code)]

use std::any::Any;
use std::collections::BTreeMap;
use std::ffi::{CStr, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use libloading::os::unix as dl;

use crate::Digest;
use crate::error::{Error, Result};
use crate::sync::lock;

const RTLD_NOLOAD: c_int = 4;
const RTLD_DI_LINKMAP: c_int = 2;

/// A process has one copy of each of these, and a Rust or C++ program brings its own.
const PROCESS_WIDE: [&str; 2] = ["libgcc_s.so.1", "libstdc++.so.6"];

/// What the dynamic loader replaces in any path that it is given.
const TOKENS: [&str; 3] = ["ORIGIN", "LIB", "PLATFORM"];
pub(crate) const EXPANDS: &str = "the dynamic loader expands $ORIGIN, $LIB and $PLATFORM in a path";

/// The start of glibc's `struct link_map`.
#[repr(C)]
struct LinkMap {
    address: usize,
    name: *const c_char,
}

unsafe extern "C" {
    fn dlinfo(handle: *mut c_void, request: c_int, info: *mut c_void) -> c_int;
}

/// A library that is about to be loaded.
#[derive(Debug)]
pub(crate) struct Candidate {
    pub(crate) path: PathBuf,
    pub(crate) digest: Digest,
    pub(crate) abi: Option<String>,
    /// Its bundle's directory.
    pub(crate) root: PathBuf,
    /// Keeps the bundle's lease, so that `hrx gc` leaves its files alone.
    pub(crate) _owner: Arc<dyn Any + Send + Sync>,
}

#[derive(Debug)]
struct Loaded {
    handle: dl::Library,
    file: Candidate,
}

type Key = (PathBuf, Option<String>);

/// Everything loaded so far. Compilers and drivers leave threads and exit handlers behind, so
/// unloading them is never safe, and a symbol stays valid for the life of the process.
static LOADED: Mutex<BTreeMap<Key, &'static Loaded>> = Mutex::new(BTreeMap::new());

/// A loaded library of a [`Bundle`](crate::Bundle). It stays loaded until the process ends.
#[derive(Clone, Debug)]
pub struct Library(&'static Loaded);

/// The directory of the bundle that `library` was loaded from.
pub fn root_of(library: &Library) -> &Path {
    &library.0.file.root
}

impl Library {
    /// Its file.
    pub fn path(&self) -> &Path {
        &self.0.file.path
    }

    /// The digest of its file.
    pub fn digest(&self) -> Digest {
        self.0.file.digest
    }

    /// The interface that the manifest says it offers, such as `vulkan-1`.
    pub fn abi(&self) -> Option<&str> {
        self.0.file.abi.as_deref()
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
                path: self.0.file.path.clone(),
                symbol: name.to_string_lossy().into_owned(),
            }),
        }
    }
}

/// Whether the dynamic loader would read `path` as another path.
pub fn would_expand(path: &Path) -> bool {
    let is_token = |rest: &str| {
        let name = rest
            .trim_start_matches('{')
            .split(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .next();
        name.is_some_and(|name| TOKENS.contains(&name))
    };
    path.to_string_lossy().split('$').skip(1).any(is_token)
}

/// Loads `file`, or gives the dynamic loader's complaint. The bundled libraries that it needs must
/// be loaded already: the loader then takes those by their sonames, and never searches
/// `LD_LIBRARY_PATH` for them. A `lazy` library's functions are bound at their first call.
pub(crate) fn load(file: Candidate, lazy: bool) -> Result<Library, String> {
    let (mut loaded, key) = (lock(&LOADED), (file.path.clone(), file.abi.clone()));
    if let Some(known) = loaded.get(&key) {
        return Ok(Library(known));
    } else if would_expand(&file.path) {
        return Err(EXPANDS.into());
    }
    let binding = if lazy { dl::RTLD_LAZY } else { dl::RTLD_NOW };
    // SAFETY: loading runs the library's initialisers. It is either checked against a manifest
    // that the user trusts, or a local build that the user named in the environment.
    let handle = unsafe { dl::Library::open(Some(&file.path), binding | dl::RTLD_LOCAL) };
    let handle = handle.map_err(|error| reason(&error))?;
    log::debug!("loaded {}", file.path.display());
    let new = Box::leak(Box::new(Loaded { handle, file }));
    loaded.insert(key, new);
    Ok(Library(new))
}

/// Fails if a library that needs `soname` would get something other than the file at `path`, whose
/// digest is `digest`.
pub(crate) fn check_unshadowed(path: &Path, digest: Digest, soname: &str) -> Result<()> {
    if PROCESS_WIDE.contains(&soname) || soname.contains('/') {
        return Ok(());
    }
    // SAFETY: with RTLD_NOLOAD nothing is loaded, so no code runs.
    let first = unsafe { dl::Library::open(Some(soname), dl::RTLD_LAZY | RTLD_NOLOAD) };
    match first.ok().and_then(path_of) {
        Some(other) if other != path && crate::digest::hash_file(&other).ok() != Some(digest) => {
            Err(Error::Shadowed { path: path.to_owned(), other })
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
