//! Runs a command with no network, a read-only root, fixed paths and only the variables given.
//!
//! Every engine mounts the same unpacked directories. podman and Docker start from a skeleton
//! image that holds only the root's top-level links, so nothing large is ever imported.

mod arguments;
mod engine;
mod error;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::Duration;

use hrx_install::error::IoContext;
use rustix::process::{Pid, Signal, kill_process};

pub use self::engine::{Engine, EngineKind};
pub use self::error::SandboxError;
use crate::disk::tree::{Node, Tree};
use crate::disk::{files, interrupt};

/// Where the work directory is mounted. The audit looks for this text in what was built.
pub const WORK: &str = "/hrx-build";
/// The sandbox's host name.
pub const HOSTNAME: &str = "hrx-build";

/// The image's top-level entries that are left to the engine or replaced.
const NOT_MOUNTED: [&str; 6] = ["dev", "proc", "run", "sys", "tmp", HOSTNAME];

/// A command to run.
pub struct Job {
    command: Vec<String>,
    engine_env: Vec<(&'static str, &'static str)>,
    directory: &'static str,
    interactive: bool,
    terminal: bool,
}

impl Job {
    /// A program that is started directly, for a root that has no shell.
    pub fn program(command: Vec<String>, engine_env: Vec<(&'static str, &'static str)>) -> Self {
        Self { command, engine_env, directory: "/", interactive: false, terminal: false }
    }

    /// A shell script, run in the source directory with exactly the variables of `env`. Text
    /// that is not the script's own goes in `arguments`.
    pub fn script(env: &BTreeMap<String, String>, script: &str, arguments: &[&str]) -> Self {
        // Engines add variables and umasks of their own, so both are reset inside.
        let reset = ["/bin/sh", "-c", "umask 022; exec /usr/bin/env -i \"$@\"", "sh"];
        let mut command: Vec<_> = reset.map(String::from).into();
        command.extend(env.iter().map(|(name, value)| format!("{name}={value}")));
        command.extend(
            ["/bin/sh", "-euc", "--", script, "sh"]
                .iter()
                .chain(arguments)
                .map(ToString::to_string),
        );
        Self { directory: "/hrx-build/src", ..Self::program(command, Vec::new()) }
    }

    /// A shell that reads the user's input.
    pub fn shell(env: &BTreeMap<String, String>) -> Self {
        let script = "if command -v bash >/dev/null; then exec bash --norc; else exec sh; fi";
        Self {
            interactive: true,
            terminal: io::stdin().is_terminal(),
            ..Self::script(env, script, &[])
        }
    }
}

/// The top level of a root filesystem.
struct Layout {
    /// Each directory, and where it appears.
    mounts: Vec<(PathBuf, PathBuf)>,
    /// Each link, and its target.
    links: Vec<(PathBuf, PathBuf)>,
}

impl Layout {
    fn read(root: &Path) -> io::Result<Self> {
        let mut layout = Self { mounts: Vec::new(), links: Vec::new() };
        let mut entries = fs::read_dir(root)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        for entry in
            entries.iter().filter(|entry| NOT_MOUNTED.iter().all(|name| entry.file_name() != *name))
        {
            let inside = Path::new("/").join(entry.file_name());
            match entry.file_type()? {
                kind if kind.is_symlink() => {
                    layout.links.push((inside, fs::read_link(entry.path())?))
                }
                kind if kind.is_dir() => layout.mounts.push((entry.path(), inside)),
                _ => {}
            }
        }
        Ok(layout)
    }

    fn skeleton(&self) -> Tree {
        let link = |(inside, target): &(PathBuf, PathBuf)| {
            (inside.to_string_lossy()[1..].to_owned(), Node::Link(target.clone()))
        };
        self.links
            .iter()
            .map(link)
            .chain([(".hrx-bundle".to_owned(), Node::bytes(b"", false))])
            .collect()
    }

    fn skeleton_name(&self) -> String {
        format!("localhost/hrx-bundle-skeleton:{:.16}", self.skeleton().digest())
    }
}

/// A root filesystem and a work directory, ready to run jobs.
pub struct Sandbox<'a> {
    engine: &'a Engine,
    layout: Layout,
    work: PathBuf,
    /// Beside `work`, not in it: there a job could swap it for a link to any directory of the
    /// host's, which the next job would get as its `/tmp`.
    tmp: PathBuf,
}

impl<'a> Sandbox<'a> {
    /// `root` is mounted read-only, and `work` at [`WORK`].
    pub fn new(engine: &'a Engine, root: &Path, work: &Path) -> crate::Result<Self> {
        let layout = Layout::read(root).doing("list", root)?;
        let tmp = work.with_added_extension("tmp");
        files::create_dir(work)?;
        files::create_dir(&tmp)?;
        let name = layout.skeleton_name();
        if engine.kind != EngineKind::Bwrap
            && engine.call(&["image", "inspect", &name], &[])?.is_err()
        {
            let mut tar = Vec::new();
            layout.skeleton().write_tar(&mut tar, root)?;
            let broken = |output| SandboxError::Broken {
                engine: engine.kind,
                action: "import an image",
                output,
            };
            engine.call(&["import", "-", &name], &tar)?.map_err(broken)?;
        }
        Ok(Self { engine, layout, work: work.to_owned(), tmp })
    }

    /// Runs a job and returns its exit code. Its output goes to `log`, or else to the user, and
    /// `tick` is called a few times a second meanwhile.
    pub fn run(
        &self,
        job: &Job,
        log: Option<&File>,
        mut tick: impl FnMut(),
    ) -> Result<i32, SandboxError> {
        let failed = |source| SandboxError::Spawn { engine: self.engine.kind, source };
        // Process numbers repeat across namespaces that share a daemon, but work directories don't.
        let container = format!(
            "hrx-bundle-{}-{:.8}",
            std::process::id(),
            hrx_install::Digest::of(self.work.as_os_str().as_encoded_bytes())
        );
        let mut command = self.engine.command();
        command.args(arguments::arguments(
            self.engine,
            &self.layout,
            [&self.work, &self.tmp],
            job,
            &container,
        )?);
        if let Some(log) = log {
            // In a group of its own, the engine's client hears of Ctrl-C only from us.
            command.stdin(Stdio::null()).process_group(0);
            command
                .stdout(log.try_clone().map_err(failed)?)
                .stderr(log.try_clone().map_err(failed)?);
        }

        let signals = interrupt::Deferred::new();
        let mut child = command.spawn().map_err(failed)?;
        let mut pause = Duration::from_millis(2);
        loop {
            if signals.received() {
                self.stop(&mut child, &container);
                return Err(SandboxError::Interrupted);
            }
            if let Some(status) = child.try_wait().map_err(failed)? {
                return Ok(status
                    .code()
                    .or(status.signal().map(|signal| 128 + signal))
                    .unwrap_or(1));
            }
            std::thread::sleep(pause);
            pause = (pause * 3 / 2).min(Duration::from_millis(100));
            tick();
        }
    }

    /// Ends a job. A client may still be creating its container, so removal is repeated until the
    /// client has gone, and once more after.
    fn stop(&self, client: &mut Child, container: &str) {
        let remove = || match self.engine.kind {
            EngineKind::Bwrap => {}
            EngineKind::Podman | EngineKind::Docker => {
                for words in [&["kill", container][..], &["rm", "--force", container]] {
                    if let Ok(Err(complaint)) = self.engine.call(words, &[]) {
                        log::debug!("`{} {}` said: {complaint}", self.engine.kind, words[0]);
                    }
                }
            }
        };
        if self.engine.kind == EngineKind::Bwrap {
            let _ = kill_process(Pid::from_child(client), Signal::TERM);
        }
        for _ in 0..50 {
            remove();
            std::thread::sleep(Duration::from_millis(100));
            if !matches!(client.try_wait(), Ok(None)) {
                break;
            }
        }
        let _ = client.kill().and_then(|()| client.wait());
        remove();
    }
}
