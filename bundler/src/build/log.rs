//! The log of one component's build.

use std::fmt;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use hrx_install::error::IoContext;

const SHOWN_LINES: usize = 25;
/// How much of a job's output is searched for the cause of its failure.
const SEARCHED_BYTES: u64 = 256 << 10;

/// What resolvers, curl, git, Python, CMake and the kernel say when there is no network.
const NETWORK_SIGNS: [&str; 10] = [
    "could not resolve",
    "couldn't resolve",
    "unable to resolve",
    "failure in name resolution",
    "name or service not known",
    "network is unreachable",
    "couldn't connect to server",
    "could not connect to server",
    "failed to lookup address",
    "connection refused",
];

/// A file that jobs append to.
pub struct Log {
    /// The open file.
    pub file: File,
    path: PathBuf,
    /// Where the latest job's output starts.
    start: u64,
}

/// The end of the latest job's output.
#[derive(Debug)]
pub struct Excerpt {
    /// The output.
    pub text: String,
    path: PathBuf,
}

impl Log {
    /// Starts a new log.
    pub fn create(path: &Path) -> hrx_install::Result<Self> {
        let file = File::options()
            .read(true)
            .append(true)
            .create_new(true)
            .open(path)
            .doing("create", path)?;
        Ok(Self { file, path: path.to_owned(), start: 0 })
    }

    /// Marks the start of a job.
    pub fn begin(&mut self, title: &str) -> hrx_install::Result<()> {
        writeln!(self.file, "==> {title}").doing("write", &self.path)?;
        self.start = self.file.metadata().doing("read", &self.path)?.len();
        Ok(())
    }

    fn tail(&self, limit: u64) -> String {
        let end = self.file.metadata().map_or(0, |found| found.len());
        let start = self.start.max(end.saturating_sub(limit));
        let mut bytes = vec![0; end.saturating_sub(start) as usize];
        let read = self.file.read_at(&mut bytes, start).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..read]).into_owned()
    }

    /// The start of the latest line, to show as progress.
    pub fn latest(&self) -> String {
        self.tail(1024)
            .lines()
            .last()
            .unwrap_or_default()
            .chars()
            .filter(|c| !c.is_control())
            .take(60)
            .collect()
    }

    /// The end of the latest job's output.
    pub fn excerpt(&self) -> Excerpt {
        Excerpt { text: self.tail(SEARCHED_BYTES), path: self.path.clone() }
    }
}

impl Excerpt {
    /// Whether the job tried to use the network.
    pub fn reached_for_network(&self) -> bool {
        // CMake wraps its messages.
        let text = self.text.to_lowercase().split_whitespace().collect::<Vec<_>>().join(" ");
        NETWORK_SIGNS.iter().any(|sign| text.contains(sign))
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> = self.text.trim_end().lines().collect();
        for line in &lines[lines.len().saturating_sub(SHOWN_LINES)..] {
            writeln!(f, "  | {line:.400}")?;
        }
        write!(f, "The whole log is {}", self.path.display())
    }
}
