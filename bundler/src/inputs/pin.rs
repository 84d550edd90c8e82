//! Writes and refreshes locks.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use hrx_tools::terminal;

use super::apt::{Apt, SNAPSHOT_TIME};
use super::error::InputError;
use super::{Fetcher, image, layers, mirrors, registry};
use crate::disk::archive::{self, Destination};
use crate::disk::cache::Cache;
use crate::disk::files;
use crate::recipe::Project;
use crate::recipe::lock::{self, ImageLock, RecipeLock, SourcePin};

/// Brings a project's two locks up to date, and returns those that changed.
///
/// A pin that still fits is kept, unless `update` asks for the newest packages and for a new look
/// at each source that states no digest. The recipe's lock is written first, since it often needs
/// no network.
pub fn pin(project: &Project, cache: &Cache, update: bool) -> crate::Result<Vec<PathBuf>> {
    let (recipe_lock, image_lock) =
        (lock::path_for(&project.path), lock::path_for(&project.image_path));
    let now = jiff::Timestamp::try_from(SystemTime::now())
        .unwrap_or_default()
        .strftime(SNAPSHOT_TIME)
        .to_string();
    let fetcher = Fetcher::new(&cache.store, &project.image, &now);
    let mut changed = Vec::new();

    let old = if update { None } else { project.read_lock::<RecipeLock>(&recipe_lock)? }
        .unwrap_or_default();
    let mut new = RecipeLock::default();
    for source in &project.recipe.sources {
        let Some(address) = source.address() else { continue };
        let sha256 = match source.sha256.or(old.pin(source).map(|pin| pin.sha256)) {
            Some(known) => known,
            None => {
                require_network(format!("pinning the source `{}`", source.name))?;
                fetcher.fetch_unpinned(&source.name, &address)?
            }
        };
        new.sources.insert(source.name.clone(), SourcePin { address, sha256 });
    }
    if lock::write(&recipe_lock, &new)? {
        changed.push(recipe_lock);
    }

    let fits = |lock: ImageLock| lock.definition == project.image.definition();
    if update || !project.read_lock(&image_lock)?.is_some_and(fits) {
        require_network(format!("pinning the image {}", project.image_path.display()))?;
        if lock::write(&image_lock, &pin_image(project, cache, &fetcher, &now)?)? {
            changed.push(image_lock);
        }
    }
    Ok(changed)
}

pub fn require_network(what: String) -> crate::Result<()> {
    if hrx_install::Settings::from_env()?.is_offline() {
        Err(InputError::LockOffline { what }.into())
    } else {
        Ok(())
    }
}

fn pin_image(
    project: &Project,
    cache: &Cache,
    fetcher: &Fetcher,
    now: &str,
) -> crate::Result<ImageLock> {
    let image = &project.image;
    let scratch = cache.scratch()?;
    let root = scratch.path().join("base");
    let base =
        image.base.as_ref().map(|base| registry::resolve(base, image.architecture)).transpose()?;
    let layers = layers(base.as_ref());
    fetcher
        .fetch_all(layers.iter().filter(|layer| layer.verified(&cache.store).is_err()).collect())?;
    image::unpack_layers(&layers, cache, &Destination::new(&root, None)?)?;
    let in_base = |path: &Path| archive::resolve(&root, path).ok();

    let keyring = match &image.keyring {
        Some(written) => files::parent(&project.image_path).join(written),
        None => {
            let usual = PathBuf::from(format!(
                "/usr/share/keyrings/{}-archive-keyring.gpg",
                image.distribution
            ));
            in_base(&usual).unwrap_or(usual)
        }
    };
    if !keyring.is_file() {
        return Err(InputError::NoKeyring {
            distribution: image.distribution.to_string(),
            path: keyring,
        }
        .into());
    }
    let installed =
        in_base(Path::new("/var/lib/dpkg/status")).and_then(|status| fs::read(status).ok());
    let apt =
        Apt { directory: scratch.path(), image, keyring, installed: installed.unwrap_or_default() };

    // The first failure is the one to report: it concerns the mirror that the user expects.
    let mut failure = None;
    for mirror in mirrors::mirrors(image, now) {
        terminal::note(format!("Resolving packages with the lists at {mirror}"));
        match apt.update(&mirror) {
            Ok(()) => {
                let (snapshot, packages) = (apt.snapshot_time()?, apt.resolve()?);
                return Ok(ImageLock { definition: image.definition(), snapshot, base, packages });
            }
            Err(error) => {
                log::debug!("passing over {mirror}: {error}");
                failure = failure.or(Some(error));
            }
        }
    }
    Err(failure.unwrap_or_else(|| {
        InputError::NoMirror { distribution: image.distribution.to_string() }.into()
    }))
}
