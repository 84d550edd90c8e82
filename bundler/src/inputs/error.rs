//! What can go wrong in pinning and fetching inputs.

use std::fmt;
use std::path::PathBuf;

use hrx_install::Digest;

/// An input that cannot be had.
#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("{name} is not in the input store {}, and {because}\nhint: run `hrx-bundle fetch` on a connected machine, carry its store here, and name it with --store", store.display())]
    Offline { name: String, store: PathBuf, because: &'static str },
    #[error("cannot fetch {name}{attempts}\nhint: {}", attempts.hint())]
    Unavailable { name: String, attempts: Attempts },
    #[error("{name} has the wrong digest in the input store, at {}\n  expected {expected}\n  actual   {actual}\nhint: `hrx-bundle fetch` replaces it", path.display())]
    Damaged { name: String, path: PathBuf, expected: Digest, actual: Digest },
    #[error(
        "{what} needs the network, and HRX_OFFLINE is set\nhint: run `hrx-bundle lock` on a connected machine"
    )]
    LockOffline { what: String },
    #[error(
        "no mirror of {distribution} is known: apt's settings have none, and the image has neither `mirror` nor `snapshot`\nhint: set HRX_APT_MIRROR to one"
    )]
    NoMirror { distribution: String },
    #[error("the keys of {distribution}'s archive are not at {}\nhint: install the package {distribution}-archive-keyring, or name the keys with `keyring` in the image", path.display())]
    NoKeyring { distribution: String, path: PathBuf },
    #[error(
        "cannot run {program}: {source}\nhint: resolving packages takes apt 2.0 or later; lock the image on Debian or Ubuntu"
    )]
    NoApt { program: &'static str, source: std::io::Error },
    #[error(
        "apt cannot {action}:\n{output}\nhint: check the image's suites and packages; HRX_APT_MIRROR chooses another mirror"
    )]
    Apt { action: &'static str, output: String },
    #[error(
        "apt gave no usable {what}\nhint: the archive must be signed, dated, and list SHA-256 digests"
    )]
    AptOutput { what: String },
    #[error(
        "{image} is not an image for linux/{architecture}\nhint: check `base` and `architecture` in the image's definition"
    )]
    NoPlatform { image: String, architecture: &'static str },
}

impl crate::error::UserError for InputError {}

/// Why one place did not give an input.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("wrong digest\n    expected {expected}\n    actual   {actual}")]
    Digest { expected: Digest, actual: Digest },
    #[error(transparent)]
    Download(#[from] hrx_install::Error),
    #[error("{program} said: {output}")]
    Program { program: &'static str, output: String },
    #[error(
        "cargo did not leave it in its cache; a vendored directory has no .crate files, so give the source a `url`"
    )]
    NotCached,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

impl Failure {
    /// What went wrong, without advice that suits only `hrx prepare`.
    pub fn message(&self) -> String {
        match self {
            Self::Download(error) => error.message(),
            other => other.to_string(),
        }
    }
}

/// Each place that was tried, and why it failed.
#[derive(Debug, Default)]
pub struct Attempts(pub Vec<(String, Failure)>);

impl Attempts {
    fn hint(&self) -> &'static str {
        if self.0.iter().any(|(_, failure)| matches!(failure, Failure::Digest { .. })) {
            "try another mirror or network; if upstream has changed a source, review it, put its digest in the recipe and run `hrx-bundle lock`"
        } else {
            "check the network and the address; HRX_APT_MIRROR and HRX_REGISTRY_MIRROR choose mirrors, and --store a store filled elsewhere"
        }
    }
}

impl fmt::Display for Attempts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .iter()
            .try_for_each(|(place, failure)| write!(f, "\n  from {place}: {}", failure.message()))
    }
}
