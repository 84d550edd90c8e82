//! What can keep a sandbox from running.

use std::io;
use std::path::PathBuf;

use super::EngineKind;

const USER_NAMESPACES: &str = "bubblewrap needs unprivileged user namespaces. On Ubuntu 24.04 and later, allow them until the \
    next boot with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`, or give bwrap an AppArmor profile \
    (docs/engines.md); or choose another engine with --engine";

/// A sandbox that could not be run.
#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("{engine} is not installed: there is no `{engine}` on the PATH\nhint: install the package {}, or choose another engine with --engine", engine.package())]
    Missing { engine: EngineKind },
    #[error(
        "the docker client is installed, but no daemon answers it: {output}\nhint: start the daemon (`sudo systemctl start docker`) or set DOCKER_HOST; --engine bwrap needs no daemon"
    )]
    NoDaemon { output: String },
    #[error(
        "the Docker daemon refuses this user: {output}\nhint: join the group docker; --engine bwrap needs no daemon"
    )]
    Denied { output: String },
    #[error(
        "bwrap is installed, but cannot make a sandbox here: {output}\nhint: {USER_NAMESPACES}"
    )]
    NoNamespaces { output: String },
    #[error(
        "{engine} is installed, but cannot {action}: {output}\nhint: docs/engines.md says what each engine needs; --engine chooses another"
    )]
    Broken { engine: EngineKind, action: &'static str, output: String },
    #[error("no container engine works here{}\nhint: {}", reasons(.0), remedy(.0))]
    NoEngine(Vec<SandboxError>),
    #[error(
        "cannot run {engine}: {source}\nhint: check how it is installed, or choose another engine with --engine"
    )]
    Spawn { engine: EngineKind, source: io::Error },
    #[error("{engine} cannot mount {}, because of the colon in its path\nhint: set HRX_BUILD_DIR to a path without one, or use --engine bwrap", path.display())]
    Unmountable { engine: EngineKind, path: PathBuf },
    #[error(
        "the image is for {image}, and this machine is {}\nhint: build on a machine of that kind, or set `architecture` in the image and lock it again",
        std::env::consts::ARCH
    )]
    Architecture { image: &'static str },
    #[error(
        "interrupted; the container has been stopped\nhint: run the command again; finished components are kept"
    )]
    Interrupted,
}

fn reasons(errors: &[SandboxError]) -> String {
    errors
        .iter()
        .map(|error| format!("\n  {}", error.to_string().lines().next().unwrap_or_default()))
        .collect()
}

fn remedy(errors: &[SandboxError]) -> &'static str {
    if errors.iter().any(|error| matches!(error, SandboxError::NoNamespaces { .. })) {
        USER_NAMESPACES
    } else {
        "install bubblewrap (`sudo apt-get install bubblewrap`), which needs no daemon"
    }
}
