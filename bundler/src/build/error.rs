//! What can go wrong between the inputs and the stage.

use std::fmt;
use std::path::PathBuf;

use super::log::Excerpt;

/// A build that failed.
#[derive(Debug, thiserror::Error)]
pub enum BuildError {
    #[error(
        "{step}\nhint: --shell opens the sandbox where it failed; it has no network, so any download belongs in the recipe"
    )]
    Step { step: Box<FailedStep> },
    #[error(
        "{step}\nIt reached for the network, and a build has none.\nhint: inputs belong in the recipe: add the download as a [[source]], and list it in the component's `seeds`"
    )]
    Network { step: Box<FailedStep> },
    #[error("the patch {patch} does not apply to `{component}`: {}\n{log}\nhint: {}", rejected(.hunks), remedy(.hunks, .log))]
    Patch { component: String, patch: String, hunks: Vec<Hunk>, log: Excerpt },
    #[error(
        "the patch {patch} is already in the source of `{component}`: upstream has absorbed it\nhint: take it out of the series, and move it to retired/"
    )]
    Absorbed { component: String, patch: String },
    #[error(
        "the sandbox failed with exit code {code} before it could apply {patch}\n{log}\nhint: the image needs `sh` and `env`; if the engine is what complains, --engine chooses another"
    )]
    NotTried { patch: String, code: i32, log: Excerpt },
    #[error(
        "the image has no `patch` program, which `{component}` needs\nhint: add \"patch\" to the image's packages, and lock it again"
    )]
    NoPatchProgram { component: String },
    #[error(
        "{file} in the source of `{component}` holds the URL of none of its seeds\nhint: give each seed's `url` exactly as that file has it, or take the file out of `rewrite-urls`"
    )]
    NothingToRewrite { component: String, file: String },
    #[error(
        "`{component}` installed nothing that matches its output {pattern}; $OUT holds {installed}\nhint: have a step put it under \"$OUT\", or mend `outputs`"
    )]
    NoOutput { component: String, pattern: String, installed: String },
    #[error(
        "`{component}` installed no shared library for its output {pattern}, only the static {installed}, which cannot be loaded\nhint: pass the project's own switch for shared libraries, such as ./configure --enable-shared or CMake's -DNAME_BUILD_SHARED_LIBS=ON; look for \"shared\" in its build files"
    )]
    OnlyStatic { component: String, pattern: String, installed: String },
    #[error(
        "two parts of the recipe put something at {path} in the bundle\nhint: change an `outputs` or an `install`; share/hrx and share/licenses hold the bundle's evidence"
    )]
    Collision { path: String },
    #[error(
        "{library} does not load in a clean container that has only the stated host libraries (exit code {code})\n{log}\nhint: link it with every library that it uses (-Wl,-z,defs finds the gaps), and list what it opens in `[host] libraries`; if it is a plugin, which takes symbols from whoever opens it, add it to the recipe's `plugins`"
    )]
    Load { library: String, code: i32, log: Excerpt },
    #[error(
        "no component makes a library whose soname is {0}\nhint: mend `private-sonames`; `readelf -d FILE` shows a library's soname"
    )]
    NoSuchSoname(String),
    #[error("{} exists, and is not a stage from an earlier build\nhint: name a new or empty directory with --out", path.display())]
    Occupied { path: PathBuf },
    #[error("the stage {} holds {}, which no build put there and which replacing the stage would delete\nhint: move that file away, remove the stage yourself, or name another with --out", stage.display(), file.display())]
    Added { stage: PathBuf, file: PathBuf },
    #[error(
        "the bundle could not be packed: {0}\nhint: leave it out of `outputs`; if a local source holds it, use that source's `exclude`, or `embed = false`"
    )]
    Unpackable(hrx_install::ManifestFault),
}

impl crate::error::UserError for BuildError {}

/// A step that ended with an error.
#[derive(Debug)]
pub struct FailedStep {
    pub(super) component: String,
    pub(super) number: usize,
    pub(super) script: String,
    pub(super) code: i32,
    pub(super) log: Excerpt,
}

impl fmt::Display for FailedStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { component, number, script, code, log } = self;
        write!(
            f,
            "step {number} of `{component}` failed with exit code {code}: {}\n{log}",
            script.trim()
        )
    }
}

/// A hunk that `patch` rejected.
#[derive(Debug, PartialEq)]
pub struct Hunk {
    pub(super) file: String,
    pub(super) number: u32,
    pub(super) line: u32,
}

fn rejected(hunks: &[Hunk]) -> String {
    let each: Vec<_> = hunks
        .iter()
        .map(|Hunk { file, number, line }| format!("hunk {number} of {file} fails at line {line}"))
        .collect();
    if each.is_empty() { "`patch -p1` cannot use it".to_owned() } else { each.join("; ") }
}

fn remedy(hunks: &[Hunk], log: &Excerpt) -> &'static str {
    if hunks.is_empty() {
        "it must be a whole unified diff of files in the source, with a/ and b/ before their paths, as `git diff` writes it"
    } else if log.text.contains("different line endings") {
        "the patch and the file end their lines differently (CRLF and LF); save the patch with the file's line ends"
    } else {
        "patches apply with no fuzz; `hrx-bundle edit` rebases the series on this source, and --shell opens it with the .rej files"
    }
}
