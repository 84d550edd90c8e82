//! Opens a stage or a release, so that its libraries can be loaded and measured.

use std::path::Path;

use hrx::internal::{IoContext, open_stage, terminal};
use hrx::{Bundle, PublicKey, Request, Settings};

use crate::audit::audit;
use crate::pack::scan;
use crate::stage::Description;

#[derive(Debug, thiserror::Error)]
pub enum SubjectError {
    #[error("{} is not a stage\nhint: give a directory that `hrx-bundle build` made", .0.display())]
    NoStage(std::path::PathBuf),
    #[error("{0} would replace the compiler that is to be measured\nhint: unset it")]
    Replaced(&'static str),
}

/// Whether `path` is a stage, or an installed bundle's directory.
pub fn is_stage(path: &Path) -> bool {
    path.join(hrx::manifest::STAGE_DESCRIPTION).is_file()
}

/// A stage, on the word of the user who named it.
pub fn stage(path: &Path) -> crate::Result<Bundle> {
    let description = Description::read(path)?.ok_or_else(|| SubjectError::NoStage(path.into()))?;
    let root = path.canonicalize().doing("find", path)?;
    let libraries = audit(&root, &scan(&root)?, Some(&description))?.libraries;
    own_compiler(open_stage(
        root,
        &format!("{} {}", description.name, description.version),
        libraries,
    ))
}

/// A release, installed into `cache` if `key` or a trusted key has signed it.
pub fn release(path: &Path, key: Option<&PublicKey>, cache: &Path) -> crate::Result<Bundle> {
    let request = Request::new(path)?
        .settings(Settings::from_env()?.with_cache_dir(cache))
        // The baseline is usually the older version.
        .allow_downgrade(true)
        .on_event(terminal::listener());
    own_compiler(key.cloned().into_iter().fold(request, Request::key).prepare()?)
}

fn own_compiler(bundle: Bundle) -> crate::Result<Bundle> {
    let compiler = bundle.libraries().iter().find(|it| it.role.as_deref() == Some("compiler"));
    let path = compiler.map(|library| Path::new(&library.path));
    match bundle.overrides().iter().find(|replacement| Some(&*replacement.path) == path) {
        Some(replacement) => Err(SubjectError::Replaced(replacement.variable).into()),
        None => Ok(bundle),
    }
}
