//! Loads each library in a container that has nothing but the stated host libraries.
//!
//! The image's dynamic loader preloads the library into a shell that does nothing. That binds
//! every symbol and runs every initialiser, and takes no compiler.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};

use hrx_install::error::IoContext;
use hrx_install::manifest::LibraryEntry;
use hrx_tools::terminal;

use super::log::Log;
use super::{BuildError, Builder};
use crate::disk::cache::{self, Bucket};
use crate::disk::tree::{Node, Tree};
use crate::disk::{archive, files};
use crate::inputs::image;
use crate::recipe::format::Architecture;
use crate::sandbox::{Job, Sandbox};
use crate::stage::elf::Elf;

/// The loader only warns when it cannot preload.
const SKIPPED: &str = "cannot be preloaded";

impl Builder<'_> {
    /// Loads the `libraries` of the bundle whose files are `contents`.
    pub(super) fn load(&self, contents: &Tree, libraries: &[LibraryEntry]) -> crate::Result<()> {
        let key = cache::key(&(image::key(self.locked), contents));
        let passed = self.cache.path(Bucket::Loaded, &key.to_string());
        if libraries.is_empty() || !self.options.fresh && passed.exists() {
            return Ok(());
        }
        let (project, image) = (&self.locked.project, image::root(self.locked, self.cache)?);
        let stated = project.recipe.host.libraries.iter().map(ToString::to_string);
        let loader = project.image.architecture.loader();
        let (mut tree, absent) = host(
            &image,
            project.image.architecture,
            stated.chain([loader.into(), "libc.so.6".into()]).collect(),
        )?;
        let shell = Path::new("bin/sh");
        tree.insert(
            "host/sh",
            Node::read(&archive::resolve(&image, shell).doing("find", &image.join(shell))?)?,
        );
        tree.extend(contents.under("bundle"));
        // The loader's list cannot spell a path with a space or a colon, but it can a link to one.
        let mut names = Vec::new();
        for (index, library) in libraries.iter().enumerate() {
            names.push(format!("/bundle/{}", library.path));
            if library.path.contains([' ', ':', '$']) {
                let target = std::mem::replace(&mut names[index], format!("/host/{index}"));
                tree.insert(format!("host/{index}"), Node::Link(target.into()));
            }
        }
        let root = self.scratch.join("clean");
        tree.write(&root, None)?;

        let sandbox = Sandbox::new(&self.engine, &root, &self.scratch.join("clean-work"))?;
        let log_path = self.cache.path(Bucket::Work, &format!("load-{key:.16}.log"));
        let _lock = files::lock_in_cache(&log_path, "the load check")?;
        files::remove(&log_path)?;
        let (mut log, mut complete) = (Log::create(&log_path)?, true);
        for (index, library) in
            libraries.iter().enumerate().filter(|(_, library)| library.is_loaded_with_bundle())
        {
            let chain = with_needs(libraries, index);
            let needs = chain
                .iter()
                .map(|index| needs_of(&root.join("bundle").join(&libraries[*index].path)));
            if let Some(soname) = needs
                .collect::<crate::Result<Vec<_>>>()?
                .concat()
                .iter()
                .find(|need| absent.contains(*need))
            {
                terminal::warn(format!(
                    "{} was not test-loaded: the image lacks the host library {soname}",
                    library.path
                ));
                complete = false;
                continue;
            }
            let preload = chain.iter().map(|index| &*names[*index]).collect::<Vec<_>>().join(" ");
            let command = [
                &format!("/host/{loader}"),
                "--library-path",
                "/host",
                "--preload",
                &preload,
                "/host/sh",
                "-c",
                ":",
            ];
            log.begin(&library.path)?;
            let code = sandbox.run(
                &Job::program(command.map(String::from).into(), vec![("LD_BIND_NOW", "1")]),
                Some(&log.file),
                || {},
            )?;
            if code != 0 || log.excerpt().text.contains(SKIPPED) {
                return Err(BuildError::Load {
                    library: library.path.clone(),
                    code,
                    log: log.excerpt(),
                }
                .into());
            }
        }
        files::remove(&log_path)?;
        if complete {
            files::write(&passed, b"")?;
        }
        Ok(())
    }
}

/// The image's copies of the `wanted` libraries and of all that they need, under `host/`, and the
/// sonames that it has no copy of.
pub(super) fn host(
    image: &Path,
    architecture: Architecture,
    mut wanted: Vec<String>,
) -> crate::Result<(Tree, BTreeSet<String>)> {
    let multiarch = format!("lib/{}-linux-gnu", architecture.machine());
    let directories =
        [&format!("usr/{multiarch}"), &multiarch, "usr/lib", "lib", "usr/lib64", "lib64"];
    let find = |soname: &str| -> Option<PathBuf> {
        directories
            .iter()
            .find_map(|directory| archive::resolve(image, &Path::new(directory).join(soname)).ok())
    };
    let (mut tree, mut seen, mut absent) = (Tree::default(), BTreeSet::new(), BTreeSet::new());
    while let Some(soname) = wanted.pop() {
        match seen.insert(soname.clone()).then(|| find(&soname)) {
            None => {}
            Some(None) => _ = absent.insert(soname),
            Some(Some(path)) => {
                wanted.extend(needs_of(&path)?);
                tree.insert(format!("host/{soname}"), Node::read(&path)?);
            }
        }
    }
    Ok((tree, absent))
}

/// The sonames that a file needs. What is no library needs none, and fails when it is loaded.
pub(super) fn needs_of(path: &Path) -> crate::Result<Vec<String>> {
    let file = File::open(path).doing("read", path)?;
    Ok(Elf::read(file).map(|library| library.needs).unwrap_or_default())
}

/// The places in the load order of the library at `index`, and of all that it needs.
fn with_needs(libraries: &[LibraryEntry], index: usize) -> BTreeSet<usize> {
    let mut chain = BTreeSet::from([index]);
    // Needs always point backwards, so one pass finds them all.
    for earlier in (0..index).rev() {
        if chain.iter().any(|user| libraries[*user].needs.contains(&libraries[earlier].path)) {
            chain.insert(earlier);
        }
    }
    chain
}
