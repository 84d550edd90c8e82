//! Everything that can go wrong between a location and a loaded library.

use std::io;
use std::path::{Path, PathBuf};

use crate::Digest;
use crate::manifest::host_platform;
use crate::text::{Size, shell_word};
use crate::trust::names_a_release;

/// The result of the runtime's operations.
pub type Result<T, E = Error> = std::result::Result<T, E>;

const RECOPY: &str = "copy or download the release again; if it still fails, tell its publisher";
const REPACK: &str = "ask the publisher to make the release again with `hrx-bundle pack`";

/// Why a bundle could not be found, trusted, installed or loaded.
///
/// Each message names the path or URL and the cause, and its last part, after `hint:`, says what
/// to do. A `location` is a path, or a URL without its login and query.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text explains its fields")]
pub enum Error {
    /// The operating system refused `action` on `path`.
    #[error("cannot {action} {}: {source}\nhint: {}", path.display(), io_hint(source))]
    #[non_exhaustive]
    Io { action: &'static str, path: PathBuf, source: io::Error },

    /// The variable `name` holds `value`, where `expected` was wanted.
    #[error("{name} is set to {value:?}, which is not understood\nhint: set it to {expected}")]
    #[non_exhaustive]
    InvalidSetting { name: &'static str, value: String, expected: &'static str },

    /// `text` is not a SHA-256.
    #[error(
        "{text:?} is not a SHA-256\nhint: give the 64 hexadecimal digits that `sha256sum` prints for the manifest"
    )]
    #[non_exhaustive]
    InvalidDigest { text: String },

    /// A location cannot be used, for `reason`. It is not repeated, since it may hold a password.
    #[error(
        "the location cannot be used: {reason}\nhint: give a path, or an http, https or file URL with any `/`, `?`, `#` or `,` in its password percent-encoded"
    )]
    #[non_exhaustive]
    InvalidLocation { reason: &'static str },

    /// The cache at `path` cannot be written.
    #[error("cannot use {} as the cache: {source}\nhint: set HRX_CACHE_DIR to a directory that you can write", path.display())]
    #[non_exhaustive]
    CacheUnusable { path: PathBuf, source: io::Error },

    /// The trust store's directory, `path`, cannot be made.
    #[error("cannot keep the trust store in {}: {source}\nhint: set HRX_CONFIG_DIR to a directory that you can write", path.display())]
    #[non_exhaustive]
    ConfigUnusable { path: PathBuf, source: io::Error },

    /// Nothing says which bundle to use, and none was prepared into `cache`.
    #[error("no bundle is selected, and none has been prepared into {}\nhint: run `hrx prepare MANIFEST --key KEY`, or set HRX_CACHE_DIR to the cache that holds one.\n  On a machine with no network, first run `hrx download MANIFEST --key KEY --out hrx-mirror` on a connected one, carry that directory over and prepare it", cache.display())]
    #[non_exhaustive]
    NoBundle { cache: PathBuf },

    /// The bundle that `wanted` names is not in `cache` or the system store.
    #[error("{wanted} is not installed in {}\nhint: run `hrx prepare`; `hrx list` shows what is installed", cache.display())]
    #[non_exhaustive]
    NotInstalled { wanted: String, cache: PathBuf },

    /// `location` is needed while `HRX_OFFLINE` is set. `voucher` is the flag that vouches for it.
    #[error(
        "{location} is not installed, and HRX_OFFLINE forbids the network\nhint: on a connected machine run\n    hrx download {} {voucher} --out hrx-mirror\n  then carry that directory here and run\n    {} {voucher}",
        shell_word(location),
        from_mirror(location, voucher)
    )]
    #[non_exhaustive]
    Offline { location: String, voucher: String },

    /// `location` was about to be fetched while `HRX_OFFLINE` is set.
    #[error(
        "HRX_OFFLINE forbids fetching {location}\nhint: carry that file over from a connected machine, or unset HRX_OFFLINE"
    )]
    #[non_exhaustive]
    NetworkForbidden { location: String },

    /// `what` needs a Cargo `feature` that this build lacks.
    #[error("this build cannot read {what}\nhint: build hrx-runtime with its `{feature}` feature")]
    #[non_exhaustive]
    FeatureOff { what: String, feature: &'static str },

    /// There is no file at `location`.
    #[error(
        "{location} does not exist\nhint: check the location; a release is three files side by side: the .json, its .json.minisig and its .tar.zst"
    )]
    #[non_exhaustive]
    NotFound { location: String },

    /// `directory` holds `found` where one release for this platform was wanted.
    #[error("{} holds {}\nhint: name the manifest to use", directory.display(), releases(found))]
    #[non_exhaustive]
    Ambiguous { directory: PathBuf, found: Vec<String> },

    /// The request for `location` failed.
    #[error("cannot fetch {location}: {fault}\nhint: {}", fault.hint())]
    #[non_exhaustive]
    Network { location: String, fault: NetworkFault },

    /// `location` answered with a web page whose digest is `actual`.
    #[error("{location} answered with a web page instead of the file{}\n  received: {actual}\nhint: sign in to the network or the proxy in a browser, or give the URL of the raw file", expected.map(|digest| format!("\n  expected: {digest}")).unwrap_or_default())]
    #[non_exhaustive]
    WebPage { location: String, expected: Option<Digest>, actual: Digest },

    /// Each of several sources failed, with one of `attempts`.
    #[error("every source failed:{}", all_failed(attempts))]
    #[non_exhaustive]
    AllSourcesFailed { attempts: Vec<Error> },

    /// The `what` at `location` is larger than `limit` bytes.
    #[error("{location} is larger than {}, the limit for {what}\nhint: check that the location names the right file", Size(*limit))]
    #[non_exhaustive]
    TooLarge { location: String, what: &'static str, limit: u64 },

    /// The file or text at `location` is not a minisign public key.
    #[error(
        "{location} is not a minisign public key: {reason}\nhint: give the publisher's public key file, or its line that starts with `RW`"
    )]
    #[non_exhaustive]
    InvalidKey { location: String, reason: &'static str },

    /// No signature is at `location`, and no digest was given.
    #[error(
        "the signature {location} is missing, so nothing vouches for the manifest\nhint: put the signature beside the manifest, or give the manifest's digest with `--sha256`"
    )]
    #[non_exhaustive]
    MissingSignature { location: String },

    /// The file at `location` is not a minisign signature.
    #[error("{location} is not a minisign signature\nhint: {RECOPY}")]
    #[non_exhaustive]
    InvalidSignature { location: String },

    /// The manifest at `location` is signed by the key `id`, which is not one of `trusted`.
    #[error("{location} is signed by key {id}, which is not trusted ({})\nhint: get that public key from the publisher, then pass it with `--key` or run `hrx trust add KEY`", if trusted.is_empty() { "no key is".into() } else { format!("trusted: {}", trusted.join(", ")) })]
    #[non_exhaustive]
    UntrustedKey { location: String, id: String, trusted: Vec<String> },

    /// The key `id` is trusted, but not for bundles called `name`.
    #[error(
        "{location} is a bundle named {name}, and key {id} is trusted only for other names\nhint: if that key may sign it, run `hrx trust add KEY --name {name}`"
    )]
    #[non_exhaustive]
    KeyNotForName { location: String, id: String, name: String },

    /// The manifest at `location` is not what the key `id` signed.
    #[error(
        "{location} does not match its signature by key {id}: one of the two was altered\nhint: {RECOPY}"
    )]
    #[non_exhaustive]
    BadSignature { location: String, id: String },

    /// The manifest at `location` would be trusted, had it not been changed as `how` says.
    #[error(
        "{location} was changed after it was published: {how}\nhint: copy it again byte for byte; in git, mark it `-text` in .gitattributes"
    )]
    #[non_exhaustive]
    ManifestRewritten { location: String, how: &'static str },

    /// `location` names one release, but the signed manifest there is that of `actual`.
    #[error(
        "{location} holds the signed manifest of another release, {actual}\nhint: tell the host's owner; to install that release, ask for it by its own name or by `--sha256`"
    )]
    #[non_exhaustive]
    WrongRelease { location: String, actual: String },

    /// `offered` is older than `newest`, or is that version with other contents.
    #[error("{location} offers {name} {offered}, but {}\nhint: if that is intended, pass `--allow-downgrade` or give the manifest's digest with `--sha256`", if offered == newest { "that version was seen before with another digest".into() } else { format!("{newest} has been seen from the same key") })]
    #[non_exhaustive]
    Rollback { location: String, name: String, offered: String, newest: String },

    /// The file at `location` has the digest `actual`, not `expected`.
    #[error(
        "{location} is not the file that was asked for\n  expected: {expected}\n  received: {actual}\nhint: check the digest against the publisher's; if it is right, {RECOPY}"
    )]
    #[non_exhaustive]
    DigestMismatch { location: String, expected: Digest, actual: Digest },

    /// The manifest at `location` breaks a rule of its format.
    #[error(
        "{location} is not a valid manifest: {fault}\nhint: check that the location names a release's manifest; if it does, {REPACK}"
    )]
    #[non_exhaustive]
    InvalidManifest { location: String, fault: ManifestFault },

    /// The file at `location` is in format `found`, which a later release wrote.
    #[error(
        "{location} is in format {found}, and this hrx reads up to {supported}\nhint: upgrade hrx"
    )]
    #[non_exhaustive]
    NewerFormat { location: String, found: u64, supported: u64 },

    /// The pin at `location` cannot be read.
    #[error(
        "{location} is not a valid pin: {reason}\nhint: mend it, or remove it and run `hrx prepare MANIFEST --save`"
    )]
    #[non_exhaustive]
    InvalidPin { location: String, reason: String },

    /// The trust store at `path` cannot be read.
    #[error("the trust store {} is damaged: {reason}\nhint: mend it, or move it away and add the keys again with `hrx trust add`", path.display())]
    #[non_exhaustive]
    InvalidTrustStore { path: PathBuf, reason: String },

    /// The archive at `location` has `actual` bytes, fewer than the `expected`.
    #[error(
        "the archive {location} is truncated: it has {actual} of {expected} bytes\nhint: {RECOPY}"
    )]
    #[non_exhaustive]
    Truncated { location: String, expected: u64, actual: u64 },

    /// The archive at `location` has `actual` bytes, more than the `expected`.
    #[error(
        "the archive {location} has {actual} bytes, more than the {expected} that its manifest declares\nhint: {RECOPY}"
    )]
    #[non_exhaustive]
    Oversized { location: String, expected: u64, actual: u64 },

    /// The frame at byte `offset` of the archive has the digest `actual`, not `expected`.
    #[error(
        "the archive {location} was altered: the frame at byte {offset} does not match the manifest\n  expected: {expected}\n  received: {actual}\nhint: {RECOPY}"
    )]
    #[non_exhaustive]
    FrameMismatch { location: String, offset: u64, expected: Digest, actual: Digest },

    /// The archive has the right digests, but does not hold what its manifest lists.
    #[error("the archive {archive} disagrees with its manifest: {fault}\nhint: {REPACK}")]
    #[non_exhaustive]
    InvalidArchive { archive: String, fault: ArchiveFault },

    /// The bundle is for the platform `bundle`, and this machine is `host`.
    #[error(
        "{name} is built for {bundle}, and this machine is {host}\nhint: use the release for {host}; `hrx download` fetches a release for another machine"
    )]
    #[non_exhaustive]
    WrongPlatform { name: String, bundle: String, host: String },

    /// The bundle needs version `needed` of `library`, and `found` describes what is here.
    #[error(
        "{name} needs {library} {needed} or newer, and this process has {found}\nhint: use a newer system or container image, or a release built for an older one; if the program or LD_LIBRARY_PATH brings its own {library}, update that copy"
    )]
    #[non_exhaustive]
    HostTooOld { name: String, library: &'static str, needed: String, found: String },

    /// The install needs `needed` bytes at `path`, where `free` are free.
    #[error("the bundle needs {} in {}, where {} is free\nhint: free some space (`hrx gc` may help), or choose a larger disk: with HRX_CACHE_DIR, or for `hrx download` with `--out`", Size(*needed), path.display(), Size(*free))]
    #[non_exhaustive]
    NoSpace { path: PathBuf, needed: u64, free: u64 },

    /// `path`, in an installed bundle, is not as its manifest says.
    #[error("the installed bundle is damaged: {} {problem}\nhint: repair it with `hrx prepare MANIFEST --key KEY`, or with a bare `hrx prepare` where hrx.toml pins it", path.display())]
    #[non_exhaustive]
    Damaged { path: PathBuf, problem: &'static str },

    /// The bundle has no library that `wanted` names.
    #[error(
        "{name} has no library with the role or name {wanted:?}\nhint: `hrx info` lists its libraries; choose another bundle with `--bundle` or HRX_BUNDLE_MANIFEST"
    )]
    #[non_exhaustive]
    NoSuchLibrary { name: String, wanted: String },

    /// The dynamic loader refused the library at `path`.
    #[error("cannot load {}: {reason}\nhint: run `hrx doctor` to see which host libraries are missing", path.display())]
    #[non_exhaustive]
    Load { path: PathBuf, reason: String },

    /// The library at `path` is on a filesystem that is mounted `noexec`.
    #[error("cannot load {}: its filesystem is mounted noexec\nhint: set HRX_CACHE_DIR to a directory where programs may run, and prepare again", path.display())]
    #[non_exhaustive]
    NoExec { path: PathBuf },

    /// The process already holds `other`, which would be used in place of the bundled `path`.
    #[error("cannot use {}: this process has already loaded {} under the same name\nhint: load the bundle before that library, or in a process of its own", path.display(), other.display())]
    #[non_exhaustive]
    Shadowed { path: PathBuf, other: PathBuf },

    /// The library at `path` does not export `symbol`.
    #[error("{} does not export {symbol}\nhint: use a release of the bundle that has it", path.display())]
    #[non_exhaustive]
    MissingSymbol { path: PathBuf, symbol: String },
}

/// Why a request failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NetworkFault {
    /// The server or a proxy answered with this HTTP status.
    #[error("the answer was HTTP {0}")]
    Status(u16),
    /// Nothing arrived for this many seconds.
    #[error("nothing arrived for {0} s")]
    Stalled(u64),
    /// The server's certificate does not lead to a trusted authority.
    #[error("the server's certificate has an unknown issuer")]
    UnknownIssuer,
    /// No connection could be made, for this reason.
    #[error("{0}")]
    Connect(String),
    /// The connection broke, for this reason, and kept breaking.
    #[error("the connection was lost: {0}")]
    Interrupted(String),
    /// The proxy named by this variable cannot be used.
    #[error("{0} does not hold an http, https or socks proxy's URL")]
    InvalidProxy(&'static str),
    /// The redirects do not end, or lead to something that is not an HTTP URL.
    #[error("its redirects do not lead to a file")]
    Redirect,
    /// The body is in this encoding, which was not asked for and cannot be undone.
    #[error("the body arrived in the encoding {0:?}")]
    Encoding(String),
}

impl NetworkFault {
    fn hint(&self) -> &'static str {
        match self {
            Self::Status(401 | 403) => {
                "give a login for this host in the URL or in ~/.netrc; if there is one, it was refused"
            }
            Self::Status(407) | Self::InvalidProxy(_) => {
                "set https_proxy and http_proxy to http://USER:PASSWORD@HOST:PORT"
            }
            Self::Stalled(_) => {
                "try again, raise HRX_HTTP_TIMEOUT, or set HRX_MIRROR to another host"
            }
            Self::UnknownIssuer => {
                "add your CA to the system store (`update-ca-certificates`), or name its PEM file in SSL_CERT_FILE"
            }
            Self::Connect(_) => {
                "check the address, and the http_proxy, https_proxy and no_proxy variables"
            }
            Self::Interrupted(_) => "run the command again; it resumes where it stopped",
            _ => "try again later, or set HRX_MIRROR to another host",
        }
    }
}

/// The rule that a manifest breaks.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text explains its fields")]
pub enum ManifestFault {
    /// It is not JSON of the right shape, repeats a key, or is past a limit on lists or nesting.
    #[error("{0}")]
    Syntax(String),
    /// `field` holds `value`, which breaks `rule`.
    #[error("{field} is {value:?}, but {rule}")]
    #[non_exhaustive]
    Field { field: &'static str, value: String, rule: &'static str },
    /// This path leaves the bundle.
    #[error("the path {0:?} leaves the bundle")]
    PathEscapes(String),
    /// The link at `path` points to `target`, outside the bundle.
    #[error("the link {path:?} leaves the bundle: it points to {target:?}")]
    #[non_exhaustive]
    LinkEscapes { path: String, target: String },
    /// The entry at `path` has `problem`.
    #[error("the entry {path:?} {problem}")]
    #[non_exhaustive]
    Entry { path: String, problem: &'static str },
}

/// How an archive differs from its manifest.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ArchiveFault {
    /// It holds this entry, and the manifest does not.
    #[error("it holds {0:?}, which the manifest does not declare")]
    Undeclared(String),
    /// The manifest holds this entry, and it does not.
    #[error("it lacks {0:?}")]
    Missing(String),
    /// This entry has another type, size, mode, target or place.
    #[error("the header of {0:?} is not as declared")]
    Header(String),
    /// This file has another digest.
    #[error("the contents of {0:?} do not have the declared digest")]
    Contents(String),
    /// It does not end where the last entry does.
    #[error("it does not end after the last declared entry")]
    Ending,
    /// It cannot be decoded to the declared size, for this reason.
    #[error("it does not unpack to the declared size: {0}")]
    Undecodable(String),
}

impl Error {
    /// Whether the same call may succeed later with nothing changed.
    pub fn is_transient(&self) -> bool {
        use NetworkFault::{Connect, Interrupted, Stalled, Status};
        match self {
            Self::Network { fault, .. } => matches!(
                fault,
                Connect(_) | Interrupted(_) | Stalled(_) | Status(408 | 429 | 500 | 502..=504)
            ),
            Self::AllSourcesFailed { attempts } => attempts.iter().any(Self::is_transient),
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

    /// The message without its hint.
    pub(crate) fn summary(&self) -> String {
        let mut text = self.to_string();
        text.truncate(text.rfind("\nhint: ").unwrap_or(text.len()));
        text
    }
}

/// The command that installs what was carried. An alias such as `latest.json` says nothing of its
/// release, so that one is asked for by its URL, and the cache remembers what it gave.
fn from_mirror(location: &str, voucher: &str) -> String {
    let file = location.rsplit('/').next().unwrap_or_default();
    if voucher.starts_with("--sha256") || names_a_release(file, &host_platform()) {
        "hrx prepare hrx-mirror".into()
    } else {
        format!("HRX_MIRROR=hrx-mirror hrx prepare {}", shell_word(location))
    }
}

fn io_hint(error: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match error.kind() {
        NotFound => "check the path",
        PermissionDenied => "check the owner and mode of that path and of the directories above it",
        StorageFull | QuotaExceeded => "free some space (`hrx gc` may help) and try again",
        ReadOnlyFilesystem => "choose a directory on a writable filesystem",
        _ => "check that path and its filesystem, then try again",
    }
}

fn releases(found: &[String]) -> String {
    match found {
        [] => "no manifest for this platform".into(),
        _ => format!("several bundles: {}", found.join(", ")),
    }
}

/// Lists the attempts, and ends with the hint of the one that says the most.
fn all_failed(attempts: &[Error]) -> String {
    let listed = attempts.iter().map(|error| format!("\n- {}", error.summary()));
    let telling = attempts.iter().rfind(|error| !matches!(error, Error::NotFound { .. }));
    let hint =
        telling.or(attempts.last()).map(|error| error.to_string().split_off(error.summary().len()));
    listed.chain(hint).collect()
}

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
