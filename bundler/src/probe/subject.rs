//! Opens a stage or a release, so that its libraries can be loaded and measured.

use std::path::Path;

use hrx_install::bundle::open_stage;
use hrx_install::error::IoContext;
use hrx_install::{Bundle, PublicKey, Request, Settings};
use hrx_tools::terminal;

use crate::pack::scan;
use crate::stage::Description;
use crate::stage::audit::audit;

#[derive(Debug, thiserror::Error)]
pub enum SubjectError {
    #[error("{} is not a stage\nhint: give a directory that `hrx-bundle build` made", .0.display())]
    NoStage(std::path::PathBuf),
}

impl crate::error::UserError for SubjectError {}

/// Whether `path` is a stage, or an installed bundle's directory.
pub fn is_stage(path: &Path) -> bool {
    path.join(hrx_install::manifest::STAGE_DESCRIPTION).is_file()
}

/// A stage, on the word of the user who named it.
pub fn stage(path: &Path) -> crate::Result<Bundle> {
    let description = Description::read(path)?.ok_or_else(|| SubjectError::NoStage(path.into()))?;
    let root = path.canonicalize().doing("find", path)?;
    let libraries = audit(&root, &scan(&root, &[])?, Some(&description), &[])?.libraries;
    Ok(open_stage(root, &format!("{} {}", description.name, description.version), libraries))
}

/// A release, installed into `cache` if `key` or a trusted key has signed it.
pub fn release(path: &Path, key: Option<&PublicKey>, cache: &Path) -> crate::Result<Bundle> {
    let request = Request::new(path)?
        .settings(Settings::from_env()?.with_cache_dir(cache))
        // The baseline is usually the older version.
        .allow_downgrade(true)
        .on_event(terminal::listener());
    let request = match key {
        Some(key) => request.key(key.clone()),
        None => request,
    };
    Ok(request.prepare()?)
}
