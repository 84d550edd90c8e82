//! The message and the hint of each error.

use std::io;
use std::path::Path;

use super::Error;
use crate::text::{Size, shell_word};

const RECOPY: &str = "copy or download the release again; if it still fails, tell its publisher";
const REWRITTEN: &str = "copy it again byte for byte: changed line ends (CRLF) or a byte order mark are enough to cause this, so in git mark it `-text` in .gitattributes";
const REPACK: &str = "ask the publisher to make the release again with `hrx-bundle pack`";

impl Error {
    /// The message, and the hint.
    pub(super) fn describe(&self) -> (String, String) {
        match self {
Self::Io { action, path, source } => (
format!("cannot {action} {}: {source}", path.display()),
io_hint(source).into(),
),
Self::InvalidSetting { name, value, expected } => (
format!("{name} is set to {value:?}, which is not understood"),
format!("set it to {expected}"),
),
Self::InvalidDigest { text } => (
format!("{text:?} is not a SHA-256"),
"give the 64 hexadecimal digits that `sha256sum` prints for the manifest".into(),
),
Self::InvalidLocation { reason } => (
format!("the location cannot be used: {reason}"),
"give a path, or an http, https or file URL with any `/`, `?`, `#` or `,` in its password percent-encoded".into(),
),
Self::CacheUnusable { path, source } => (
format!("cannot use {} as the cache: {source}", path.display()),
format!("{}set HRX_CACHE_DIR to a directory that you can write", obstacle(source)),
),
Self::ConfigUnusable { path, source } => (
format!("cannot keep the trust store in {}: {source}", path.display()),
"set HRX_CONFIG_DIR to a directory that you can write".into(),
),
Self::NoBundle { cache } => (
format!("no bundle is selected, and none has been prepared into {}", cache.display()),
"run `hrx prepare MANIFEST --key KEY`, or set HRX_CACHE_DIR to the cache that holds one.\n  On a machine with no network, first run `hrx download MANIFEST --key KEY --out hrx-mirror` on a connected one, carry that directory over and prepare it".into(),
),
Self::NotInstalled { wanted, cache } => (
format!("{wanted} is not installed in {}", cache.display()),
"run `hrx prepare`; `hrx list` shows what is installed".into(),
),
Self::Offline { location, voucher, prepare } => (
format!("{location} is not installed, and HRX_OFFLINE forbids the network"),
format!("on a connected machine run\n    hrx download {} {voucher} --out hrx-mirror\n  then carry that directory here and run\n    {prepare} {voucher}", shell_word(location)),
),
Self::NetworkForbidden { location } => (
format!("HRX_OFFLINE forbids fetching {location}"),
"carry that file over from a connected machine, or unset HRX_OFFLINE".into(),
),
Self::FeatureOff { what, feature } => (
format!("this build cannot read {what}"),
format!("build hrx-runtime with its `{feature}` feature"),
),
Self::NotFound { location } => (
format!("{location} does not exist"),
absent_hint(location).into(),
),
Self::Ambiguous { directory, found } => (
format!("{} holds {}", directory.display(), releases(found)),
"name the manifest to use".into(),
),
Self::Network { location, fault } => (
format!("cannot fetch {location}: {fault}"),
fault.hint().into(),
),
Self::WebPage { location, expected, actual } => (
format!("{location} answered with a web page instead of the file{}\n  received: {actual}", expected.map(|digest| format!("\n  expected: {digest}")).unwrap_or_default()),
"sign in to the network or the proxy in a browser, or give the URL of the raw file".into(),
),
Self::AllSourcesFailed { attempts } => all_failed(attempts),
Self::TooLarge { location, what, limit } => (
format!("{location} is larger than {}, the limit for {what}", Size(*limit)),
"check that the location names the right file".into(),
),
Self::InvalidKey { location, reason } => (
format!("{location} is not a minisign public key: {reason}"),
"give the publisher's public key file, or its line that starts with `RW`".into(),
),
Self::MissingSignature { location } => (
format!("the signature {location} is missing, so nothing vouches for the manifest"),
"put the signature beside the manifest, or give the manifest's digest with `--sha256`".into(),
),
Self::InvalidSignature { location } => (
format!("{location} is not a minisign signature"),
RECOPY.into(),
),
Self::UntrustedKey { location, id, trusted } => (
format!("{location} is signed by key {id}, which is not trusted ({})", if trusted.is_empty() { "no key is".into() } else { format!("trusted: {}", trusted.join(", ")) }),
"get that public key from the publisher, then pass it with `--key` or run `hrx trust add KEY`".into(),
),
Self::KeyNotForName { location, id, name } => (
format!("{location} is a bundle named {name}, and key {id} is trusted only for other names"),
format!("if that key may sign it, run `hrx trust add KEY --name {name}`"),
),
Self::BadSignature { location, id } => (
format!("{location} does not match its signature by key {id}: one of the two was altered"),
REWRITTEN.into(),
),
Self::ManifestRewritten { location, how } => (
format!("{location} was changed after it was published: {how}"),
REWRITTEN.into(),
),
Self::WrongRelease { location, actual } => (
format!("{location} holds the signed manifest of another release, {actual}"),
"tell the host's owner; to install that release, ask for it by its own name or by `--sha256`".into(),
),
Self::Rollback { location, name, offered, newest } => (
format!("{location} offers {name} {offered}, but {}", if offered == newest { "that version was seen before with another digest".into() } else { format!("{newest} has been seen from the same key") }),
"if that is intended, pass `--allow-downgrade` or give the manifest's digest with `--sha256`".into(),
),
Self::DigestMismatch { location, expected, actual } => (
format!("{location} is not the file that was asked for\n  expected: {expected}\n  received: {actual}"),
format!("check the digest against the publisher's; if it is right, {REWRITTEN}"),
),
Self::InvalidManifest { location, fault } => (
format!("{location} is not a valid manifest: {fault}"),
format!("check that the location names a release's manifest; if it does, {REPACK}"),
),
Self::NewerFormat { location, found, supported } => (
format!("{location} is in format {found}, and this hrx reads up to {supported}"),
"upgrade hrx".into(),
),
Self::InvalidPin { location, reason } => (
format!("{location} is not a valid pin: {reason}"),
"mend it, or remove it and run `hrx prepare MANIFEST --save`".into(),
),
            Self::NotPinned { location, wanted, pinned } => (
                match pinned.is_empty() {
                    true => format!("{location} pins no bundle yet"),
                    false => format!("{location} pins {}, but not {wanted}", pinned.join(", ")),
                },
                "pin it with `hrx prepare INDEX --key KEY --save`; if the publisher has added this platform since, run `hrx update`".into(),
            ),
            Self::Index { location, fault } => {
                (format!("cannot use {location}: {fault}"), fault.hint())
            }
Self::InvalidTrustStore { path, reason } => (
format!("the trust store {} is damaged: {reason}", path.display()),
"mend it, or move it away and add the keys again with `hrx trust add`".into(),
),
Self::Truncated { location, expected, actual } => (
format!("the archive {location} is truncated: it has {actual} of {expected} bytes"),
RECOPY.into(),
),
Self::Oversized { location, expected, actual } => (
format!("the archive {location} has {actual} bytes, more than the {expected} that its manifest declares"),
RECOPY.into(),
),
Self::FrameMismatch { location, offset, expected, actual } => (
format!("the archive {location} was altered: the frame at byte {offset} does not match the manifest\n  expected: {expected}\n  received: {actual}"),
RECOPY.into(),
),
Self::InvalidArchive { archive, fault } => (
format!("the archive {archive} disagrees with its manifest: {fault}"),
REPACK.into(),
),
Self::WrongPlatform { name, bundle, host } => (
format!("{name} is built for {bundle}, and this machine is {host}"),
format!("use the release for {host}; `hrx download` fetches a release for another machine"),
),
Self::HostTooOld { name, library, needed, found } => (
format!("{name} needs {library} {needed} or newer, and this process has {found}"),
format!("use a newer system or container image, or a release built for an older one; if the program or LD_LIBRARY_PATH brings its own {library}, update that copy"),
),
Self::NoSpace { path, needed, free } => (
format!("the bundle needs {} in {}, where {} is free", Size(*needed), path.display(), Size(*free)),
"free some space (`hrx gc` may help), or choose a larger disk: with HRX_CACHE_DIR, or for `hrx download` with `--out`".into(),
),
Self::Damaged { path, problem } => (
format!("the installed bundle is damaged: {} {problem}", path.display()),
"repair it with `hrx prepare MANIFEST --key KEY`, or with a bare `hrx prepare` where hrx.toml pins it".into(),
),
Self::NoSuchLibrary { name, wanted } => (
format!("{name} has no library with the role or name {wanted:?}"),
"`hrx info` lists its libraries; choose another bundle with `--bundle` or HRX_BUNDLE_MANIFEST".into(),
),
Self::Load { path, reason } => (
format!("cannot load {}: {reason}", path.display()),
load_hint(path, reason).into(),
),
Self::NoExec { path } => (
format!("cannot load {}: its filesystem is mounted noexec", path.display()),
"set HRX_CACHE_DIR to a directory where programs may run, and prepare again".into(),
),
Self::Shadowed { path, other } => (
format!("cannot use {}: this process has already loaded {} under the same name", path.display(), other.display()),
"load the bundle before that library, or in a process of its own".into(),
),
Self::MissingSymbol { path, symbol } => (
format!("{} does not export {symbol}", path.display()),
"use a release of the bundle that has it".into(),
),
Self::NotSigned { name, id } => (
format!("the installed bundle {name} is not known to be signed by key {id}"),
"run `hrx prepare MANIFEST --key KEY` for the bundle that you want; if the key comes from HRX_BUNDLE_KEY and is meant for another bundle, unset it".into(),
),
Self::HostLacks { name, path, versions } => (
format!("{name} needs the symbol version {}, which {} does not have", versions.join(", "), path.display()),
"update that library, or use a release built for an older system; if the program or LD_LIBRARY_PATH brings that copy, remove it from there".into(),
),
Self::Locked { path, seconds } => (
format!("another process holds {}, and has shown no sign of life for {seconds} s", path.display()),
"it may have been stopped with Ctrl-Z: resume or end it (`lslocks` names it), then try again".into(),
),
}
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

/// What stands in the way of making a directory, where that is more than a permission.
fn obstacle(error: &io::Error) -> &'static str {
    use io::ErrorKind::*;
    match error.kind() {
        NotADirectory | AlreadyExists => {
            "a file or a broken link stands where that path needs a directory: remove it, or "
        }
        StorageFull | QuotaExceeded => "free some space, or ",
        InvalidFilename => "the path is too long: ",
        _ => "",
    }
}

fn absent_hint(location: &str) -> &'static str {
    if location.starts_with("https://github.com/") && location.contains("/releases/") {
        "check the location; GitHub also answers so for a private repository, whatever the login, so fetch such a release with `gh release download` and prepare that directory, or publish it to oci://ghcr.io"
    } else if location.starts_with("oci://") {
        "check the repository and the tag; `hrx-bundle publish` puts a release and its index there"
    } else {
        "check the location; a release is three files side by side: the .json, its .json.minisig and its .tar.zst"
    }
}

/// The dynamic loader reports its failures only as text.
fn load_hint(path: &Path, reason: &str) -> &'static str {
    if reason.contains("expands") {
        "set HRX_CACHE_DIR to a directory whose path has no `$`, and prepare again"
    } else if !path.exists() {
        "check that path"
    } else if reason.contains("cannot open shared object file") {
        "install the package that has that library (`apt-file search` or `dnf provides` names it), or put its directory in LD_LIBRARY_PATH"
    } else if reason.contains("static TLS") {
        "start the program with GLIBC_TUNABLES=glibc.rtld.optional_static_tls=BYTES, or ask the publisher to build it without -ftls-model=initial-exec"
    } else if reason.contains("undefined symbol") {
        "if it is a plugin, load it from the program that it is made for; otherwise a host library may be too old, or the publisher must link it with the library that has the symbol"
    } else if reason.contains("version `") {
        "update the host library that is named, or use a release built for an older system"
    } else {
        "tell the bundle's publisher, with this message"
    }
}

fn releases(found: &[String]) -> String {
    match found {
        [] => "no manifest for this platform".into(),
        _ => format!("several bundles: {}", found.join(", ")),
    }
}

/// Lists the attempts, and gives the hint of the one that says the most.
fn all_failed(attempts: &[Error]) -> (String, String) {
    let listed: String = attempts.iter().map(|error| format!("\n- {}", error.message())).collect();
    let telling = attempts.iter().rfind(|error| !matches!(error, Error::NotFound { .. }));
    let hint = telling.or(attempts.last()).map(Error::hint).unwrap_or_default();
    (format!("every source failed:{listed}"), hint)
}
