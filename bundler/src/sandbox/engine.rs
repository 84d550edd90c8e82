//! Finds an engine that works, and learns what it needs on this machine.

use std::fmt;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::process::{Resource, getegid, geteuid, getrlimit};

use super::SandboxError;

/// A program that can run the sandbox.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum EngineKind {
    /// bubblewrap, which needs no daemon.
    #[value(alias = "bubblewrap")]
    Bwrap,
    /// podman, as root or rootless.
    Podman,
    /// Docker, with a daemon on this machine.
    Docker,
}

impl EngineKind {
    pub(super) fn program(self) -> &'static str {
        match self {
            Self::Bwrap => "bwrap",
            Self::Podman => "podman",
            Self::Docker => "docker",
        }
    }

    pub(super) fn package(self) -> &'static str {
        match self {
            Self::Bwrap => "bubblewrap",
            Self::Podman => "podman",
            Self::Docker => "docker.io",
        }
    }
}

impl fmt::Display for EngineKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.program())
    }
}

/// An engine that has answered.
pub struct Engine {
    /// Which one it is.
    pub kind: EngineKind,
    /// Options that go before the subcommand.
    pub(super) global: Vec<&'static str>,
    /// The `UID:GID` inside the container whose files belong to the user outside.
    pub(super) user: String,
    /// The limit on open files and on processes, low enough that it need not be raised.
    pub(super) ulimits: [u64; 2],
}

impl Engine {
    /// The chosen engine, or else the first of bubblewrap, podman and Docker that works.
    pub fn find(chosen: Option<EngineKind>) -> Result<Self, SandboxError> {
        if let Some(kind) = chosen {
            return Self::probe(kind);
        }
        let mut errors = Vec::new();
        for kind in [EngineKind::Bwrap, EngineKind::Podman, EngineKind::Docker] {
            match Self::probe(kind) {
                Ok(engine) => return Ok(engine),
                Err(error) => {
                    log::debug!("passing over {kind}: {error}");
                    errors.push(error);
                }
            }
        }
        Err(SandboxError::NoEngine(errors))
    }

    fn probe(kind: EngineKind) -> Result<Self, SandboxError> {
        let ulimits = [Resource::Nofile, Resource::Nproc]
            .map(|resource| getrlimit(resource).maximum.unwrap_or(u64::MAX).min(16384));
        let mut engine = Self { kind, global: Vec::new(), user: "0:0".to_owned(), ulimits };
        match kind {
            EngineKind::Bwrap => {
                let trial = [
                    "--unshare-all",
                    "--unshare-user",
                    "--ro-bind",
                    "/",
                    "/",
                    "--proc",
                    "/proc",
                    "true",
                ];
                engine
                    .call(&trial, &[])?
                    .map_err(|output| SandboxError::NoNamespaces { output })?;
            }
            EngineKind::Podman => {
                // crun refuses the hybrid cgroup layout, which runc accepts.
                let hybrid = Path::new("/sys/fs/cgroup/unified/cgroup.controllers").exists();
                if hybrid
                    && ["/usr/bin/runc", "/usr/sbin/runc"]
                        .iter()
                        .any(|runc| Path::new(runc).exists())
                {
                    log::debug!("cgroups are hybrid, so podman is to use runc");
                    engine.global = vec!["--runtime", "runc"];
                }
                engine.call(&["version"], &[])?.map_err(|output| SandboxError::Broken {
                    engine: kind,
                    action: "start",
                    output,
                })?;
            }
            EngineKind::Docker => {
                let security = engine.call(
                    &["system", "info", "--format", "{{.ServerVersion}} {{.SecurityOptions}}"],
                    &[],
                )?;
                let security =
                    security.map_err(|output| match output.contains("permission denied") {
                        true => SandboxError::Denied { output },
                        false => SandboxError::NoDaemon { output },
                    })?;
                if !security.starts_with(|c: char| c.is_ascii_alphanumeric()) {
                    return Err(SandboxError::NoDaemon {
                        output: "`docker info` names no server".to_owned(),
                    });
                }
                // A rootless daemon maps its root to the user; any other runs as whom it is told.
                if !security.contains("rootless") {
                    engine.user = format!("{}:{}", geteuid().as_raw(), getegid().as_raw());
                }
            }
        }
        Ok(engine)
    }

    pub(super) fn command(&self) -> Command {
        let mut command = Command::new(self.kind.program());
        command.args(&self.global);
        command
    }

    /// Runs a short command of the engine's. The inner result is its output, or its complaint.
    pub(super) fn call(
        &self,
        arguments: &[&str],
        input: &[u8],
    ) -> Result<Result<String, String>, SandboxError> {
        let run = || {
            let mut child = self
                .command()
                .args(arguments)
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .stderr(Stdio::piped())
                .spawn()?;
            // A command that stops reading has failed, and its status says so.
            let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input));
            child.wait_with_output()
        };
        let output = run().map_err(|source| match source.kind() {
            ErrorKind::NotFound => SandboxError::Missing { engine: self.kind },
            _ => SandboxError::Spawn { engine: self.kind, source },
        })?;
        let line = |bytes: &[u8]| {
            String::from_utf8_lossy(bytes).split_whitespace().collect::<Vec<_>>().join(" ")
        };
        Ok(if output.status.success() {
            Ok(line(&output.stdout))
        } else {
            Err(line(&output.stderr))
        })
    }
}
