//! Everything that can go wrong between a location and a loaded library.

mod describe;
mod fault;
mod index;

use std::path::{Path, PathBuf};
use std::{fmt, io};

pub use fault::{ArchiveFault, ManifestFault, NetworkFault};
pub use index::IndexFault;

use crate::sha256::Digest;

/// The result of the runtime's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a bundle could not be found, trusted, installed or loaded.
///
/// It prints as its [`message`](Self::message), then `hint: ` and its [`hint`](Self::hint) on a new
/// line. `Debug` prints the same, so a `main` that returns it is readable. The message includes
/// the cause, so `source()` gives `None`.
///
/// A `location` is a path, or a URL without its login and query.
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text explains its fields")]
pub enum Error {
    /// The operating system refused `action` on `path`.
    #[non_exhaustive]
    Io { action: &'static str, path: PathBuf, source: io::Error },

    /// The variable `name` holds `value`, where `expected` was wanted.
    #[non_exhaustive]
    InvalidSetting { name: &'static str, value: String, expected: &'static str },

    /// `text` is not a SHA-256.
    #[non_exhaustive]
    InvalidDigest { text: String },

    /// A location cannot be used, for `reason`. It is not repeated, since it may hold a password.
    #[non_exhaustive]
    InvalidLocation { reason: &'static str },

    /// The cache at `path` cannot be written.
    #[non_exhaustive]
    CacheUnusable { path: PathBuf, source: io::Error },

    /// The trust store's directory, `path`, cannot be made.
    #[non_exhaustive]
    ConfigUnusable { path: PathBuf, source: io::Error },

    /// Nothing says which bundle to use, and none was prepared into `cache`.
    #[non_exhaustive]
    NoBundle { cache: PathBuf },

    /// The bundle that `wanted` names is not in `cache` or the system store.
    #[non_exhaustive]
    NotInstalled { wanted: String, cache: PathBuf },

    /// `location` is needed while `HRX_OFFLINE` is set. `voucher` is the flag that vouches for it,
    /// and `prepare` the command that installs a copy which was carried over.
    #[non_exhaustive]
    Offline { location: String, voucher: String, prepare: String },

    /// `location` was about to be fetched while `HRX_OFFLINE` is set.
    #[non_exhaustive]
    NetworkForbidden { location: String },

    /// `what` needs a Cargo `feature` that this build lacks.
    #[non_exhaustive]
    FeatureOff { what: String, feature: &'static str },

    /// There is no file at `location`.
    #[non_exhaustive]
    NotFound { location: String },

    /// `directory` holds `found` where one release for this platform was wanted.
    #[non_exhaustive]
    Ambiguous { directory: PathBuf, found: Vec<String> },

    /// The request for `location` failed.
    #[non_exhaustive]
    Network { location: String, fault: NetworkFault },

    /// `location` answered with a web page whose digest is `actual`.
    #[non_exhaustive]
    WebPage { location: String, expected: Option<Digest>, actual: Digest },

    /// Each of several sources failed, with one of `attempts`.
    #[non_exhaustive]
    AllSourcesFailed { attempts: Vec<Error> },

    /// The `what` at `location` is larger than `limit` bytes.
    #[non_exhaustive]
    TooLarge { location: String, what: &'static str, limit: u64 },

    /// The file or text at `location` is not a minisign public key.
    #[non_exhaustive]
    InvalidKey { location: String, reason: &'static str },

    /// No signature is at `location`, and no digest was given.
    #[non_exhaustive]
    MissingSignature { location: String },

    /// The file at `location` is not a minisign signature.
    #[non_exhaustive]
    InvalidSignature { location: String },

    /// The manifest at `location` is signed by the key `id`, which is not one of `trusted`.
    #[non_exhaustive]
    UntrustedKey { location: String, id: String, trusted: Vec<String> },

    /// The key `id` is trusted, but not for bundles called `name`.
    #[non_exhaustive]
    KeyNotForName { location: String, id: String, name: String },

    /// The manifest at `location` is not what the key `id` signed.
    #[non_exhaustive]
    BadSignature { location: String, id: String },

    /// No longer returned: a manifest that a text tool changed gives [`Self::BadSignature`] or
    /// [`Self::DigestMismatch`].
    #[non_exhaustive]
    ManifestRewritten { location: String, how: &'static str },

    /// `location` names one release, but the signed manifest there is that of `actual`.
    #[non_exhaustive]
    WrongRelease { location: String, actual: String },

    /// `offered` is older than `newest`, or is that version with other contents.
    #[non_exhaustive]
    Rollback { location: String, name: String, offered: String, newest: String },

    /// The file at `location` has the digest `actual`, not `expected`.
    #[non_exhaustive]
    DigestMismatch { location: String, expected: Digest, actual: Digest },

    /// The manifest at `location` breaks a rule of its format.
    #[non_exhaustive]
    InvalidManifest { location: String, fault: ManifestFault },

    /// The file at `location` is in format `found`, which a later release wrote.
    #[non_exhaustive]
    NewerFormat { location: String, found: u64, supported: u64 },

    /// The pin at `location` cannot be read.
    #[non_exhaustive]
    InvalidPin { location: String, reason: String },

    /// The pin at `location` has no digest for `wanted`. `pinned` names the bundles that it holds.
    #[non_exhaustive]
    NotPinned { location: String, wanted: String, pinned: Vec<String> },

    /// The index or key list at `location` cannot be used, or does not offer what was asked for.
    #[non_exhaustive]
    Index { location: String, fault: IndexFault },

    /// The trust store at `path` cannot be read.
    #[non_exhaustive]
    InvalidTrustStore { path: PathBuf, reason: String },

    /// The archive at `location` has `actual` bytes, fewer than the `expected`.
    #[non_exhaustive]
    Truncated { location: String, expected: u64, actual: u64 },

    /// The archive at `location` has `actual` bytes, more than the `expected`.
    #[non_exhaustive]
    Oversized { location: String, expected: u64, actual: u64 },

    /// The frame at byte `offset` of the archive has the digest `actual`, not `expected`.
    #[non_exhaustive]
    FrameMismatch { location: String, offset: u64, expected: Digest, actual: Digest },

    /// The archive has the right digests, but does not hold what its manifest lists.
    #[non_exhaustive]
    InvalidArchive { archive: String, fault: ArchiveFault },

    /// The bundle is for the platform `bundle`, and this machine is `host`.
    #[non_exhaustive]
    WrongPlatform { name: String, bundle: String, host: String },

    /// The bundle needs version `needed` of `library`, and `found` describes what is here.
    #[non_exhaustive]
    HostTooOld { name: String, library: &'static str, needed: String, found: String },

    /// The install needs `needed` bytes at `path`, where `free` are free.
    #[non_exhaustive]
    NoSpace { path: PathBuf, needed: u64, free: u64 },

    /// `path`, in an installed bundle, is not as its manifest says.
    #[non_exhaustive]
    Damaged { path: PathBuf, problem: &'static str },

    /// The bundle has no library that `wanted` names.
    #[non_exhaustive]
    NoSuchLibrary { name: String, wanted: String },

    /// The dynamic loader refused the library at `path`.
    #[non_exhaustive]
    Load { path: PathBuf, reason: String },

    /// The library at `path` is on a filesystem that is mounted `noexec`.
    #[non_exhaustive]
    NoExec { path: PathBuf },

    /// The process already holds `other`, which would be used in place of the bundled `path`.
    #[non_exhaustive]
    Shadowed { path: PathBuf, other: PathBuf },

    /// The library at `path` does not export `symbol`.
    #[non_exhaustive]
    MissingSymbol { path: PathBuf, symbol: String },

    /// The installed bundle `name` has no signature by the key `id`, which was asked for.
    #[non_exhaustive]
    NotSigned { name: String, id: String },

    /// The bundle needs the symbol `versions`, which the host's library at `path` does not define.
    #[non_exhaustive]
    HostLacks { name: String, path: PathBuf, versions: Vec<String> },

    /// The process that holds the lock at `path` has shown no sign of life for `seconds`.
    #[non_exhaustive]
    Locked { path: PathBuf, seconds: u64 },
}

impl Error {
    /// What went wrong: the path or URL, and the cause.
    pub fn message(&self) -> String {
        self.describe().0
    }

    /// What to do about it.
    pub fn hint(&self) -> String {
        self.describe().1
    }

    /// Whether the same call may succeed later with nothing changed.
    pub fn is_transient(&self) -> bool {
        use NetworkFault::{Connect, Interrupted, Stalled, Status, TooSlow};
        match self {
            Self::Network { fault, .. } => matches!(
                fault,
                Connect(_)
                    | Interrupted(_)
                    | Stalled(_)
                    | TooSlow(_)
                    | Status(408 | 429 | 500 | 502..=504)
            ),
            Self::AllSourcesFailed { attempts } => attempts.iter().any(Self::is_transient),
            Self::Locked { .. } => true,
            _ => false,
        }
    }

    /// One error for the failures of all sources.
    pub(crate) fn from_attempts(attempts: Vec<Self>) -> Self {
        match <[Self; 1]>::try_from(attempts) {
            Ok([only]) => only,
            Err(attempts) => Self::AllSourcesFailed { attempts },
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (message, hint) = self.describe();
        write!(f, "{message}\nhint: {hint}")
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Gives an I/O error its operation and path.
pub trait IoContext<T> {
    /// Reads as "cannot `action` `path`".
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|source| Error::Io { action, path: path.to_owned(), source: source.into() })
    }
}
