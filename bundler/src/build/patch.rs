//! Applies one patch with the image's GNU patch, and explains a failure.

use std::collections::BTreeMap;

use super::error::{BuildError, Hunk};
use super::log::Excerpt;
use crate::sandbox::Job;

const ABSORBED: i32 = 90;
const NO_PROGRAM: i32 = 91;

/// A patch is absorbed when it does not apply, and its reverse does.
const SCRIPT: &str = r#"
command -v patch >/dev/null || exit 91
file=$1
apply() { patch --strip=1 --fuzz=0 --force --no-backup-if-mismatch --input="$file" "$@"; }
if ! apply --dry-run >/dev/null 2>&1 && apply --dry-run --reverse >/dev/null 2>&1; then exit 90; fi
apply
"#;

/// The job that applies the patch at `path` in the sandbox.
pub fn job(env: &BTreeMap<String, String>, path: &str) -> Job {
    Job::script(env, SCRIPT, &[path])
}

/// The error for a job that ended with `code`.
pub fn failure(component: String, patch: String, code: i32, log: Excerpt) -> BuildError {
    match code {
        ABSORBED => BuildError::Absorbed { component, patch },
        NO_PROGRAM => BuildError::NoPatchProgram { component },
        _ => BuildError::Patch { component, patch, hunks: rejected(&log.text), log },
    }
}

fn rejected(output: &str) -> Vec<Hunk> {
    let mut file = "";
    let hunk = |line: &'_ str| -> Option<(u32, u32)> {
        let (number, rest) = line.strip_prefix("Hunk #")?.split_once(" FAILED at ")?;
        Some((number.parse().ok()?, rest.split(['.', ' ']).next()?.parse().ok()?))
    };
    let mut hunks = Vec::new();
    for text in output.lines() {
        file = text.strip_prefix("patching file ").unwrap_or(file);
        hunks.extend(hunk(text).map(|(number, line)| Hunk { file: file.to_owned(), number, line }));
    }
    hunks
}
