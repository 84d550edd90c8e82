//! What can be wrong with a publisher's index or key list.

use std::fmt;

use crate::text::{shell_word, span};

/// Why an index, or the key list beside it, cannot be used.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's text explains its fields")]
pub enum IndexFault {
    /// The file breaks a rule of its format.
    Invalid(String),
    /// The file is signed, but describes the bundle with this other name.
    OtherBundle(String),
    /// The file has the sequence number `offered`, and one numbered `seen` was accepted before.
    #[non_exhaustive]
    Stale { offered: u64, seen: u64 },
    /// Other contents were accepted before under this sequence number.
    Forked(u64),
    /// The index expired this many seconds ago.
    Expired(u64),
    /// The file is signed by the key with this id, which the publisher has revoked.
    Revoked(String),
    /// No release is on `channel`. `known` are the channels that have one.
    #[non_exhaustive]
    NoChannel { channel: String, known: Vec<String> },
    /// The index does not list this version.
    NoVersion(String),
    /// `version` is published only for the platforms in `known`.
    #[non_exhaustive]
    NoPlatform { version: String, platform: String, known: Vec<String> },
    /// The stable channel names this version, which is a pre-release.
    PreRelease(String),
    /// The channel names `version`, which was withdrawn for `reason`.
    #[non_exhaustive]
    Withdrawn { version: String, reason: String },
}

impl fmt::Display for IndexFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(value) => write!(f, "it is not valid: {value}"),
            Self::OtherBundle(value) => write!(f, "it belongs to another bundle, {value}"),
            Self::Stale { offered, seen } => write!(
                f,
                "it has sequence number {offered}, and {seen} has been seen, so it is an old copy"
            ),
            Self::Forked(value) => {
                write!(f, "sequence number {value} has been seen before with other contents")
            }
            Self::Expired(value) => write!(f, "it expired {} ago", span(*value)),
            Self::Revoked(value) => {
                write!(f, "it is signed by key {value}, which its publisher has revoked")
            }
            Self::NoChannel { channel, .. } => {
                write!(f, "it has no release on the channel {channel:?}")
            }
            Self::NoVersion(value) => write!(f, "it does not list version {value}"),
            Self::NoPlatform { version, platform, known } => write!(
                f,
                "it has version {version} for {}, and not for {platform}",
                known.join(", ")
            ),
            Self::PreRelease(value) => {
                write!(f, "its stable channel names {value}, which is a pre-release")
            }
            Self::Withdrawn { version, reason } => {
                write!(f, "the channel names version {version}, which was withdrawn: {reason}")
            }
        }
    }
}

impl std::error::Error for IndexFault {}

impl IndexFault {
    pub(super) fn hint(&self) -> String {
        match self {
            Self::Invalid(_) | Self::OtherBundle(_) => {
                "check that the location names a file that `hrx-bundle` wrote; if it does, tell the host's owner".into()
            }
            Self::Stale { .. } | Self::Forked(_) => {
                "bring the mirror up to date, or tell the host's owner; pinned and installed bundles keep working".into()
            }
            Self::Expired(_) => {
                "check this machine's clock, then bring the mirror up to date or ask the publisher to renew the index; pinned and installed bundles keep working".into()
            }
            Self::Revoked(_) => {
                "use what the publisher has signed with a new key; if there is nothing yet, wait for it".into()
            }
            Self::NoChannel { known, .. } if known.is_empty() => {
                "wait for the next release, or name a listed one with `hrx prepare --version`".into()
            }
            Self::NoChannel { known, .. } => {
                format!("pass `--channel` with one of: {}", known.join(", "))
            }
            Self::NoVersion(_) => "check the version, or bring the mirror up to date".into(),
            Self::NoPlatform { .. } => "ask the publisher for a release for this platform".into(),
            Self::PreRelease(version) | Self::Withdrawn { version, .. } => format!(
                "tell the publisher; to install it all the same, pass `--version {}` to `hrx prepare`",
                shell_word(version)
            ),
        }
    }
}
