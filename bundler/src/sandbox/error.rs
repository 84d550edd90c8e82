//! What can keep a sandbox from running.

use std::io;
use std::path::PathBuf;

use super::EngineKind;

const USER_NAMESPACES: &str = "bubblewrap needs unprivileged user namespaces. On Ubuntu 24.04 and later, allow them until the \
    next boot with `sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`, or give bwrap an AppArmor profile \
    (docs/engines.md); or choose another engine with --engine";

/// Why a sandbox could not be run. It gets its hint as it becomes a [`crate::Error`].
#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("{engine} is not installed: there is no `{engine}` on the PATH")]
    Missing { engine: EngineKind },
    #[error("the docker client is installed, but no daemon answers it: {output}")]
    NoDaemon { output: String },
    #[error("the Docker daemon refuses this user: {output}")]
    Denied { output: String },
    #[error("bwrap is installed, but cannot make a sandbox here: {output}")]
    NoNamespaces { output: String },
    #[error("{engine} is installed, but cannot {action}: {output}")]
    Broken { engine: EngineKind, action: &'static str, output: String },
    #[error("no container engine works here{}", reasons(.0))]
    NoEngine(Vec<SandboxError>),
    #[error("cannot run {engine}: {source}")]
    Spawn { engine: EngineKind, source: io::Error },
    #[error("{engine} cannot mount {}, because of the colon in its path", path.display())]
    Unmountable { engine: EngineKind, path: PathBuf },
    #[error("the image is for {image}, and this machine is {}", std::env::consts::ARCH)]
    Architecture { image: &'static str },
    #[error("interrupted; the container has been stopped")]
    Interrupted,
}

/// A [`SandboxError`] as the user sees it, with its hint.
#[derive(Debug, thiserror::Error)]
#[error("{0}\nhint: {hint}", hint = .0.hint())]
struct WithHint(SandboxError);

impl crate::error::UserError for WithHint {}

impl From<SandboxError> for crate::Error {
    fn from(error: SandboxError) -> Self {
        WithHint(error).into()
    }
}

impl SandboxError {
    fn hint(&self) -> String {
        let hint = match self {
            Self::Missing { engine } => {
                return format!(
                    "install the package {}, or choose another engine with --engine",
                    engine.package()
                );
            }
            Self::NoDaemon { .. } => {
                "start the daemon (`sudo systemctl start docker`) or set DOCKER_HOST; --engine bwrap needs no daemon"
            }
            Self::Denied { .. } => "join the group docker; --engine bwrap needs no daemon",
            Self::NoNamespaces { .. } => USER_NAMESPACES,
            Self::Broken { .. } => {
                "docs/engines.md says what each engine needs; --engine chooses another"
            }
            Self::NoEngine(errors) => remedy(errors),
            Self::Spawn { .. } => {
                "check how it is installed, or choose another engine with --engine"
            }
            Self::Unmountable { .. } => {
                "set HRX_BUILD_DIR to a path without one, or use --engine bwrap"
            }
            Self::Architecture { .. } => {
                "build on a machine of that kind, or set `architecture` in the image and lock it again"
            }
            Self::Interrupted => "run the command again; finished components are kept",
        };
        hint.to_owned()
    }
}

fn reasons(errors: &[SandboxError]) -> String {
    errors.iter().map(|error| format!("\n  {error}")).collect()
}

fn remedy(errors: &[SandboxError]) -> &'static str {
    if errors.iter().any(|error| matches!(error, SandboxError::NoNamespaces { .. })) {
        USER_NAMESPACES
    } else {
        "install bubblewrap (`sudo apt-get install bubblewrap`), which needs no daemon"
    }
}
