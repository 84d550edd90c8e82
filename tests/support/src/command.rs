//! Runs a command and asserts on how it ended.

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    /// The exit status, or 128 plus the signal.
    pub code: i32,
    /// What it wrote to standard output.
    pub stdout: String,
    /// What it wrote to standard error.
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let code = output.status.code().or(output.status.signal().map(|signal| 128 + signal));
        Self { code: code.unwrap(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }
}

impl Ran {
    /// Asserts the exit status.
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n--- stdout\n{}--- stderr\n{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that each of `parts` is in one of the two streams.
    #[track_caller]
    pub fn says(self, parts: &[&str]) -> Self {
        for part in parts {
            assert!(
                self.mentions(part),
                "no {part:?} in\n--- stdout\n{}--- stderr\n{}",
                self.stdout,
                self.stderr
            );
        }
        self
    }

    /// Whether `part` is in one of the two streams.
    pub fn mentions(&self, part: &str) -> bool {
        self.stdout.contains(part) || self.stderr.contains(part)
    }

    /// Standard output, which must be one line, as a path.
    #[track_caller]
    pub fn path(&self) -> PathBuf {
        assert_eq!(self.stdout.lines().count(), 1, "{}", self.stdout);
        self.stdout.trim_end().into()
    }

    /// Standard output as JSON.
    #[track_caller]
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}: {}", self.stdout))
    }
}

/// Ways to run a [`Command`] to its end.
pub trait Run {
    /// Runs it, however it ends.
    fn run(&mut self) -> Ran;

    /// Runs it, and asserts that it succeeds.
    #[track_caller]
    fn ok(&mut self) -> Ran {
        self.run().exits(0)
    }

    /// Runs it, and asserts that it exits 1 with no result, a hint, and each of `parts`.
    #[track_caller]
    fn fails(&mut self, parts: &[&str]) -> Ran {
        let ran = self.run().exits(1).says(parts).says(&["error: ", "\nhint: "]);
        assert_eq!(ran.stdout, "");
        ran
    }
}

impl Run for Command {
    #[track_caller]
    fn run(&mut self) -> Ran {
        let output = self.stdin(Stdio::null()).output();
        output
            .unwrap_or_else(|error| {
                panic!("cannot run {:?} ({error}); `ci/test` installs it", self.get_program())
            })
            .into()
    }
}
