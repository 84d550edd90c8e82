//! Turns a component's patch series into git commits, and the commits back into the series.

mod export;
mod git;
mod import;
mod preimage;

use std::path::PathBuf;

pub use self::export::export;
pub use self::import::lay_out;
use crate::recipe::Project;
use crate::recipe::format::Component;

/// The tag of the commit that holds the unpatched source.
const UPSTREAM: &str = "refs/tags/upstream";
/// Starts the line of a commit's message that names its patch.
const TRAILER: &str = "Patch-File: ";
/// The repository's setting that holds the digest of the source that it was made from.
const SOURCE_SETTING: &str = "hrx.source";
/// The one that holds the component's name.
const COMPONENT_SETTING: &str = "hrx.component";

/// Why a series cannot be laid out or written back.
#[derive(Debug, thiserror::Error)]
pub enum EditError {
    #[error("the recipe has no component called {name:?}\nhint: choose from {known}")]
    NoComponent { name: String, known: String },
    #[error("{} is not empty\nhint: name a new directory; --export writes back the commits of an earlier `edit`", .0.display())]
    Occupied(PathBuf),
    #[error("cannot run git: {0}\nhint: `hrx-bundle edit` needs git 2.32 or later on the PATH")]
    NoGit(std::io::Error),
    #[error("`git {command}` failed in {}: {output}\nhint: check that directory, and that git is 2.32 or later", directory.display())]
    Git { command: String, directory: PathBuf, output: String },
    #[error(
        "git cannot read the patch {patch}: {output}\nhint: it must be a whole unified diff, with a/ and b/ before its paths, as `git diff` writes it"
    )]
    Unreadable { patch: String, output: String },
    #[error("{patch} conflicts with this source, in {files}\nhint: in {}, mend the marked lines, `git add` them and run `git rebase --continue` (or `--skip` to drop the patch); then run `{export}`", directory.display())]
    Conflict { patch: String, files: String, directory: PathBuf, export: String },
    #[error("cannot export {}: {problem}\nhint: {hint}", directory.display())]
    NotReady { directory: PathBuf, problem: String, hint: &'static str },
    #[error(
        "`{0}` has no series to write to\nhint: name the recipe's own file, and give the component `patches = \"DIR\"`, with a series.toml there that says `schema = 1`"
    )]
    NoSeries(String),
}

impl crate::error::UserError for EditError {}

/// The component that a user names.
pub fn component<'a>(project: &'a Project, name: &str) -> Result<&'a Component, EditError> {
    let all = &project.recipe.components;
    all.iter().find(|component| *component.name == *name.trim()).ok_or_else(|| {
        let known = all.iter().map(|component| &*component.name).collect::<Vec<_>>().join(", ");
        EditError::NoComponent { name: name.to_owned(), known }
    })
}
