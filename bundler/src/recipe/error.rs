//! What can be wrong with a recipe, a series or a lock.

use std::fmt;
use std::path::PathBuf;

use hrx_install::Digest;

use super::diff::OmissionKind;

/// A line of a file, for messages.
#[derive(Debug)]
pub struct Place {
    pub(super) path: PathBuf,
    pub(super) line: usize,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.path.display(), self.line)
    }
}

/// A recipe that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum RecipeError {
    #[error("the patch {file} would apply only in part, for its line {number} changes nothing: {text}\nhint: {}", whole_patch(*.kind))]
    PartialPatch { file: String, number: usize, text: String, kind: OmissionKind },
    #[error("there is no recipe at {}\nhint: give the path of a recipe, or a built-in one: {builtin}", path.display())]
    NotFound { path: PathBuf, builtin: String },
    #[error("{} does not exist\nhint: paths in a recipe are relative to its file, with / between their parts; `patches` names a directory that holds series.toml", path.display())]
    Missing { path: PathBuf },
    #[error(
        "{place}: {message}\nhint: a lock is not for editing; restore it, or write it anew with `{command} --update`"
    )]
    DamagedLock { place: Place, message: String, command: String },
    #[error("{} is a secret key, and the local source `{name}` would publish it\nhint: keep the key elsewhere, or add it to that source's `exclude`", path.display())]
    SecretKey { name: String, path: PathBuf },
    #[error("{} is not text\nhint: save it as UTF-8", path.display())]
    Encoding { path: PathBuf },
    #[error("{place}: {message}\nhint: mend that line; docs/recipes.md lists every key")]
    Syntax { place: Place, message: String },
    #[error(
        "{place}: unknown {kind} `{found}`\nhint: did you mean `{nearest}`? The valid ones here are {valid}"
    )]
    Unknown { place: Place, kind: &'static str, found: String, nearest: String, valid: String },
    #[error("{} has schema {found}, and this hrx-bundle reads schema {known}\nhint: upgrade hrx-bundle", path.display())]
    Schema { path: PathBuf, found: i64, known: u32 },
    #[error("{place}: {subject} {rule}\nhint: {}", rule.hint())]
    Rule { place: Place, subject: String, rule: Rule },
    #[error("{} does not list {file}, which lies beside it\nhint: add a [[patch]] for it, or move it to retired/", series.display())]
    UnlistedPatch { series: PathBuf, file: String },
    #[error("{} leads out of the release that carries it\nhint: this release was not made by `hrx-bundle build`; do not trust it", path.display())]
    Escapes { path: PathBuf },
    #[error(
        "the local source `{name}` is not inside the bundle, because its recipe says `embed = false`\nhint: pass the release's source archive with --sources"
    )]
    NotEmbedded { name: String },
    #[error("{} does not exist, so the inputs are not pinned yet\nhint: on a connected machine, run `{command}`", lock.display())]
    Unlocked { lock: PathBuf, command: String },
    #[error("{} is stale: {change}\nhint: run `{command}`", lock.display())]
    Stale { lock: PathBuf, change: Change, command: String },
    #[error(
        "the source `{source_name}` has no file {file}\nhint: give its path inside the source, below the archive's top directory"
    )]
    NoMember { source_name: String, file: String },
    #[error("`{name}` does not name exactly one patch of the recipe\nhint: its patches are: {}", if all.is_empty() { "none".to_owned() } else { all.join(", ") })]
    NoSuchPatch { name: String, all: Vec<String> },
    #[error(
        "the patch {file} has the wrong digest\n  expected {expected}\n  actual   {actual}\nhint: if the change is meant, put the new digest in the series"
    )]
    PatchDigest { file: String, expected: Digest, actual: Digest },
}

impl crate::error::UserError for RecipeError {}

/// A rule that spans several keys.
#[derive(Debug, thiserror::Error)]
pub enum Rule {
    #[error("stands twice")]
    Duplicate,
    #[error("needs exactly one of `url`, `pool`, `crate` and `path`")]
    OneAddress,
    #[error("states no `license`")]
    NoLicense,
    #[error("is local, so it takes no `sha256`")]
    LocalDigest,
    #[error("is downloaded, so it takes neither `exclude` nor `embed`")]
    NotLocal,
    #[error("comes from an archive, so it needs `sha256` and `credit`")]
    Uncredited,
    #[error("is not defined before it is used")]
    Undefined,
    #[error("is set by hrx-bundle")]
    Reserved,
    #[error("holds a NUL character")]
    Nul,
}

impl Rule {
    fn hint(&self) -> &'static str {
        match self {
            Self::Duplicate => "rename or remove one of the two",
            Self::OneAddress => "say where it comes from, in one way",
            Self::NoLicense => "add an SPDX expression, such as license = \"MIT\"",
            Self::LocalDigest => {
                "remove it; the provenance records the digest of each local source"
            }
            Self::NotLocal => "remove that key",
            Self::Uncredited => "pin the patch by its digest, and say whose work it is",
            Self::Undefined => "define it; a component comes after those that it needs",
            Self::Reserved => "choose another name, or set it inside a step",
            Self::Nul => "remove it",
        }
    }
}

/// Why a lock no longer fits.
#[derive(Debug, thiserror::Error)]
pub enum Change {
    #[error("the source `{0}` is new or has changed")]
    Source(String),
    #[error("the source `{0}` has left the recipe")]
    Removed(String),
    #[error("the image's definition has changed")]
    Image,
}

fn whole_patch(kind: OmissionKind) -> &'static str {
    match kind {
        OmissionKind::Uncounted => {
            "the hunk above it has more lines than its @@ header counts; `recountdiff` mends that, or make the patch again"
        }
        OmissionKind::Detached => "remove the stray line above it, or make the patch again",
        _ => {
            "a patch can carry only text; take that file's part out of it, add the new file as a [[source]] in the component's `seeds`, and have a step copy it into place"
        }
    }
}
