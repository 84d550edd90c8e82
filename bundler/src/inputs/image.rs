//! Unpacks a locked image into the root filesystem that every engine runs.

use std::path::{Path, PathBuf};

use hrx_install::Digest;
use hrx_install::error::IoContext;
use hrx_tools::terminal;

use super::Input;
use crate::disk::archive::{self, Destination, UnpackError};
use crate::disk::cache::{self, Bucket, Cache};
use crate::inputs;
use crate::recipe::Locked;
use crate::sandbox::{HOSTNAME, WORK};

/// The digest of all that decides the root filesystem's content.
pub fn key(locked: &Locked) -> Digest {
    let digests = |inputs: Vec<Input>| inputs.iter().map(|input| input.sha256).collect::<Vec<_>>();
    let layers = inputs::layers(locked.image_lock.base.as_ref());
    cache::key(&(digests(layers), digests(locked.package_inputs()), &locked.project.image.links))
}

/// The root filesystem, which is unpacked the first time it is asked for.
pub fn root(locked: &Locked, cache: &Cache) -> crate::Result<PathBuf> {
    cache.directory(Bucket::Images, key(locked), "the image", |root| unpack(locked, cache, root))
}

/// Applies a base image's layers.
pub fn unpack_layers(layers: &[Input], cache: &Cache, root: &Destination) -> crate::Result<()> {
    for layer in layers {
        root.layer(&layer.verified(&cache.store)?)
            .map_err(|source| UnpackError { name: layer.name.clone(), source })?;
    }
    Ok(())
}

fn unpack(locked: &Locked, cache: &Cache, path: &Path) -> crate::Result<()> {
    let packages = &locked.image_lock.packages;
    terminal::note(format!(
        "Unpacking the image: {}",
        hrx_tools::words::count(packages.len(), "package")
    ));
    let root = Destination::new(path, Some(0))?;
    unpack_layers(&inputs::layers(locked.image_lock.base.as_ref()), cache, &root)?;

    // Packages expect the merged /usr that an installer would have made.
    for name in ["bin", "sbin", "lib", "lib64"] {
        if path.join(name).symlink_metadata().is_err() {
            let target = Path::new("usr").join(name);
            root.directory(&target)
                .and_then(|_| root.link(Path::new(name), &target))
                .doing("write in", path)?;
        }
    }
    let progress = terminal::bar("Unpacking", packages.iter().map(|package| package.size).sum());
    for (package, input) in packages.iter().zip(locked.package_inputs()) {
        root.deb(&input.verified(&cache.store)?)
            .map_err(|source| UnpackError { name: input.name, source })?;
        progress.inc(package.size);
    }
    progress.finish_and_clear();

    for (link, target) in &locked.project.image.links {
        root.link(Path::new(&**link), Path::new(&**target)).doing("write", &path.join(&**link))?;
    }
    // Engines mount files of their own over some of these, and need something to mount on.
    for (name, text, replace) in [
        ("etc/hostname", format!("{HOSTNAME}\n"), true),
        ("etc/hosts", format!("127.0.0.1 localhost {HOSTNAME}\n"), true),
        ("etc/resolv.conf", String::new(), true),
        ("etc/passwd", format!("root:x:0:0::{WORK}/home:/bin/sh\n"), false),
        ("etc/group", "root:x:0:\n".to_owned(), false),
    ] {
        if replace || archive::resolve(path, Path::new(name)).is_err() {
            root.file(Path::new(name), false, &mut text.as_bytes())
                .doing("write", &path.join(name))?;
        }
    }
    Ok(root.link(Path::new("etc/mtab"), Path::new("/proc/mounts")).doing("write in", path)?)
}
