//! Runs the host's git on one work tree, with none of the user's settings.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::EditError;

/// A work tree.
pub struct Git {
    /// Its top directory, as an absolute path.
    pub root: PathBuf,
    /// An index to use in place of the repository's own.
    pub index: Option<PathBuf>,
}

impl Git {
    /// Runs git. The inner result is its output, or its complaint.
    fn attempt(&self, words: &[&str], input: &[u8]) -> Result<Result<Vec<u8>, String>, EditError> {
        let mut git = Command::new("git");
        // Hooks, signing and line-end conversion would all change what is committed or printed.
        git.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        git.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_CONFIG_GLOBAL", "/dev/null");
        // A directory with no repository must not be taken for a part of the project's own.
        git.env("GIT_CEILING_DIRECTORIES", self.root.parent().unwrap_or(Path::new("/")));
        for role in ["AUTHOR", "COMMITTER"] {
            git.env(format!("GIT_{role}_NAME"), "hrx-bundle").env(format!("GIT_{role}_EMAIL"), "");
        }
        git.envs(self.index.iter().map(|index| ("GIT_INDEX_FILE", index)));
        git.args(["-c", "gc.auto=0", "-c", "core.quotePath=false"]).args(words);
        git.current_dir(&self.root);
        git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = git.spawn().map_err(EditError::NoGit)?;
        // Each command here reads all its input before it prints. One that stops early has failed.
        if let Some(Err(error)) = child.stdin.take().map(|mut stdin| stdin.write_all(input)) {
            log::debug!("git did not read its input: {error}");
        }
        let output = child.wait_with_output().map_err(EditError::NoGit)?;
        Ok(match output.status.success() {
            true => Ok(output.stdout),
            false => Err(String::from_utf8_lossy(&output.stderr).trim().to_owned()),
        })
    }

    /// What a command that must succeed prints.
    pub fn bytes(&self, words: &[&str]) -> Result<Vec<u8>, EditError> {
        self.attempt(words, &[])?.map_err(|output| EditError::Git {
            command: words.join(" "),
            directory: self.root.clone(),
            output,
        })
    }

    /// The same as text, without the space around it.
    pub fn run(&self, words: &[&str]) -> Result<String, EditError> {
        Ok(String::from_utf8_lossy(&self.bytes(words)?).trim().to_owned())
    }

    /// Applies all of a patch or none of it, to `place`: `--index` or `--cached`.
    ///
    /// As in a build, a patch that was saved on Windows also fits a source that was not.
    pub fn apply(&self, patch: &[u8], place: &[&str]) -> Result<Result<(), String>, EditError> {
        let words = [&["apply", "--whitespace=nowarn"], place].concat();
        let result = match self.attempt(&words, patch)? {
            Err(_) if has_crlf_headers(patch) => self.attempt(&words, &without_cr(patch))?,
            result => result,
        };
        Ok(result.map(drop))
    }

    /// Commits all that is in the work tree, and returns the commit.
    pub fn commit(&self, message: &str) -> Result<String, EditError> {
        self.run(&["add", "--all", "--force"])?;
        self.run(&["commit", "--quiet", "--allow-empty", "--message", message])?;
        self.run(&["rev-parse", "HEAD"])
    }

    /// Whether a rebase has stopped, and waits for the user.
    pub fn is_rebasing(&self) -> bool {
        ["rebase-merge", "rebase-apply"]
            .iter()
            .any(|name| self.root.join(".git").join(name).exists())
    }
}

/// Whether even the lines that are the patch's own end with CRLF.
pub fn has_crlf_headers(patch: &[u8]) -> bool {
    let mut lines = patch.split(|byte| *byte == b'\n');
    lines.find(|line| line.starts_with(b"+++ ")).is_some_and(|line| line.ends_with(b"\r"))
}

/// The patch with Unix line ends.
pub fn without_cr(patch: &[u8]) -> Vec<u8> {
    let lines = patch.split(|byte| *byte == b'\n');
    lines.map(|line| line.strip_suffix(b"\r").unwrap_or(line)).collect::<Vec<_>>().join(&b'\n')
}
