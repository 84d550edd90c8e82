//! Applies one patch with the image's GNU patch, and explains a failure.

use std::collections::BTreeMap;

use super::error::{BuildError, Hunk};
use super::log::Excerpt;
use crate::sandbox::Job;

const ABSORBED: i32 = 90;
const NO_PROGRAM: i32 = 91;
const REJECTED: i32 = 92;

/// A patch is absorbed when it does not apply, and its reverse does. `patch` drops the carriage
/// returns of a patch that was saved on Windows, unless `--binary` keeps them for a source that was too.
const SCRIPT: &str = r#"
command -v patch >/dev/null || exit 91
file=$1
[ -s "$file" ] || { echo "The file is empty."; exit 92; }
apply() { patch --strip=1 --fuzz=0 --force --no-backup-if-mismatch --input="$file" "$@"; }
fits() { apply --dry-run "$@" >/dev/null 2>&1; }
if fits; then apply
elif fits --binary; then apply --binary
elif fits --reverse || fits --reverse --binary; then exit 90
else apply || exit 92
fi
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
        REJECTED => BuildError::Patch { component, patch, hunks: rejected(&log.text), log },
        _ => BuildError::NotTried { patch, code, log },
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
