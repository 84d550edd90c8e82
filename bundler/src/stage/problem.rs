//! What the audit can hold against a file, and what mends it.

use std::fmt;
use std::path::PathBuf;

use super::elf::NotLoadable;

#[derive(Debug, thiserror::Error)]
pub enum AuditError {
    #[error(transparent)]
    Runtime(#[from] hrx_install::Error),
    #[error("{0}")]
    Faults(Faults),
}

impl crate::error::UserError for AuditError {}

/// Files, each with a problem. It prints as all of them, and then each distinct hint.
#[derive(Debug, Default)]
pub struct Faults(pub Vec<(PathBuf, Problem)>);

impl Faults {
    pub fn add(&mut self, path: impl Into<PathBuf>, problem: Problem) {
        self.0.push((path.into(), problem));
    }

    /// Fails if there is any.
    pub fn refuse(self) -> Result<(), AuditError> {
        if self.0.is_empty() { Ok(()) } else { Err(AuditError::Faults(self)) }
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut hints, bullet) = (Vec::new(), if self.0.len() > 1 { "\n- " } else { "" });
        if self.0.len() > 1 {
            write!(f, "the audit has {} findings:", self.0.len())?;
        }
        for (path, problem) in &self.0 {
            write!(f, "{bullet}{} {problem}", path.display())?;
            if !hints.contains(&problem.hint()) {
                hints.push(problem.hint());
            }
        }
        hints.iter().try_for_each(|hint| write!(f, "\nhint: {hint}"))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error("is named as a library, but no loader would accept it: {0}")]
    NotLoadable(NotLoadable),
    #[error("has a role, but is not a file in the stage")]
    Absent,
    #[error("is built for another processor, {0}, than the other libraries, which are for {1}")]
    Platform(&'static str, &'static str),
    #[error("searches {0:?} for libraries, which is outside the bundle")]
    SearchPath(String),
    #[error("asks for an executable stack")]
    ExecutableStack,
    #[error("has text relocations")]
    TextRelocations,
    #[error("needs {0}, which is neither in the bundle nor among the stated host libraries")]
    Unresolved(String),
    #[error("needs the symbol version {0}, which the bundle's {1} does not define")]
    Version(String, String),
    #[error("needs {0:?} by its path")]
    NeedsByPath(String),
    #[error(
        "is needed as {0}, which is not its soname, and its user's own search path does not lead to it, so the host's library of that name would be loaded"
    )]
    Soname(String),
    #[error("needs {0}, which needs it in turn, and has no search path that leads there")]
    Cycle(String),
    #[error("needs {0} bytes of static thread-local storage (TLS), more than `dlopen` has to give")]
    StaticTls(u64),
    #[error("was linked with -z nodlopen, so `dlopen` refuses it")]
    NoDlopen,
    #[error(
        "takes {0} from whoever opens it, so it counts as a plugin and is not loaded with the bundle"
    )]
    Plugin(String),
    #[error("uses {0}, which none of its needs defines, so it will not load by itself")]
    Undefined(String),
    #[error(
        "answers to {0} but lies where no search path leads, so it travels as data and provides nothing"
    )]
    Unreached(String),
    #[error(
        "has no search path that leads to the bundle's {0}, so unless hrx loads it or `hrx exec` runs it, it gets the host's copy"
    )]
    HostCopy(String),
    #[error("holds the build path {0}")]
    BuildPath(String),
    #[error("does not export {0}")]
    NotExported(String),
    #[error("also exports {0}, which `only-exports` does not allow")]
    AlsoExported(String),
    #[error("needs {needed}, and the recipe's `{key}` is {cap}")]
    AboveCap { needed: String, key: &'static str, cap: String },
}

impl Problem {
    fn hint(&self) -> &'static str {
        match self {
            Self::NotLoadable(NotLoadable::Processor(_)) | Self::Platform(..) => {
                "pack each platform's libraries as a bundle of their own; `pack --exclude` leaves the others out"
            }
            Self::NotLoadable(_) | Self::Absent => {
                "put the built library there, or leave the file out with `pack --exclude`"
            }
            Self::SearchPath(_) | Self::Cycle(_) | Self::HostCopy(_) => {
                "give it a search path that starts at $ORIGIN and stays in the bundle: link with -Wl,-rpath,'$ORIGIN', or run `patchelf --set-rpath '$ORIGIN' FILE` (for a program in bin, '$ORIGIN/../lib')"
            }
            Self::ExecutableStack => {
                "link it with -Wl,-z,noexecstack, or run `patchelf --clear-execstack FILE`"
            }
            Self::TextRelocations => "compile it with -fPIC, or leave it out with `pack --exclude`",
            Self::Unresolved(_) => {
                "add that library to the bundle, or to the recipe's host libraries"
            }
            Self::Version(..) => "ship the build of that library which it was linked against",
            Self::NeedsByPath(_) => {
                "link the needed library with -Wl,-soname,NAME and its users again, or run `patchelf --replace-needed PATH NAME FILE`"
            }
            Self::Soname(_) => {
                "link it with -Wl,-soname,NAME, or run `patchelf --set-soname NAME FILE`"
            }
            Self::StaticTls(_) => {
                "compile it without -ftls-model=initial-exec; as it is, a program must link or preload it, or start with GLIBC_TUNABLES=glibc.rtld.optional_static_tls=BYTES"
            }
            Self::NoDlopen => {
                "link it without that flag; as it is, a program must link or preload it"
            }
            Self::Plugin(_) | Self::Undefined(_) => {
                "if it is a plugin, say so with `pack --plugin` or the recipe's `plugins`; if not, add the library that has those symbols with `patchelf --add-needed NAME FILE`"
            }
            Self::Unreached(_) => {
                "that is right for a link-time stub; a real library belongs in lib, or on its users' search path"
            }
            Self::BuildPath(_) => "compile it with -ffile-prefix-map=/hrx-build/=, or strip it",
            Self::NotExported(_) => "give those symbols default visibility, or mend `exports`",
            Self::AlsoExported(_) => "hide them with a version script, or widen `only-exports`",
            Self::AboveCap { .. } => "build in an older image, or raise the cap",
        }
    }
}
