//! A recipe together with everything that it names: its image, series, local sources and locks.
//!
//! In a checkout those lie wherever the recipe says. A bundle and a source archive carry them at
//! fixed places under [`CARRIED`], so that no path of the publisher's machine matters.

pub mod builtin;
mod check;
pub mod diff;
pub mod document;
mod error;
pub mod format;
pub mod image_name;
pub mod lock;
#[cfg(test)]
mod schemas;
pub mod series_file;
pub mod text;
mod versions;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use hrx_install::Digest;
use hrx_install::error::IoContext;

use self::document::Document;
use self::error::Change;
pub use self::error::RecipeError;
use self::format::{Image, Patch, Recipe, Series, Source};
use self::lock::{ImageLock, RecipeLock};
use self::text::Name;
use crate::disk::files;
use crate::disk::tree::{Node, Tree};

/// Where a bundle carries its recipe.
pub const CARRIED: &str = "share/hrx/recipe";
/// Where a bundle carries licence texts.
pub const LICENSES: &str = "share/licenses";

/// A recipe, read and checked, with the local files that it names.
pub struct Project {
    /// The recipe's file.
    pub path: PathBuf,
    /// The recipe.
    pub recipe: Recipe,
    /// The image's file.
    pub image_path: PathBuf,
    /// The image.
    pub image: Image,
    /// The patches of each component that has a series, in order.
    pub series: BTreeMap<Name, Vec<Patch>>,
    /// The content of each local source.
    pub locals: BTreeMap<Name, Local>,
    /// The recipe, the image, the series, their patches, the recipe's own licence texts and, once
    /// they are read, the locks, at their places in the bundle.
    pub files: Tree,
    /// The position of each source in the recipe.
    positions: BTreeMap<Name, usize>,
    /// The recipe as the user named it.
    argument: PathBuf,
}

/// A local source.
pub enum Local {
    /// One file.
    File(Node),
    /// A directory.
    Directory(Tree),
}

impl Local {
    /// The source, placed at `path`.
    pub fn at(&self, path: &str) -> Tree {
        match self {
            Self::File(node) => Tree::from_iter([(path.to_owned(), node.clone())]),
            Self::Directory(tree) => tree.under(path),
        }
    }

    /// A file's digest, or that of a directory's listing.
    pub fn digest(&self) -> Digest {
        match self {
            Self::File(Node::File { sha256, .. }) => *sha256,
            Self::File(link) => crate::disk::json::digest(link),
            Self::Directory(tree) => tree.digest(),
        }
    }
}

/// Where the files that a recipe names are found.
enum Layout {
    /// Where the recipe says, relative to this directory.
    Checkout(PathBuf),
    /// At their fixed places under this root.
    Carried(PathBuf),
}

impl Layout {
    fn find(&self, written: &Path, carried: &str) -> crate::Result<PathBuf> {
        match self {
            Self::Checkout(directory) => Ok(directory.join(written)),
            Self::Carried(root) => {
                let path = root.join(carried);
                match path.canonicalize() {
                    Ok(real) if !real.starts_with(root) => {
                        Err(RecipeError::Escapes { path }.into())
                    }
                    _ => Ok(path),
                }
            }
        }
    }
}

/// Where a bundle or a source archive carries a local source.
pub fn carried_source(source: &Source) -> String {
    source
        .install
        .as_ref()
        .map_or_else(|| format!("{CARRIED}/sources/{}", source.name), ToString::to_string)
}

/// Where a bundle carries a file of a component's series.
pub fn carried_patch(component: &Name, file: &str) -> String {
    format!("{CARRIED}/patches/{component}/{file}")
}

impl Project {
    /// Opens a recipe's file, or the recipe that a stage or an installed bundle carries.
    pub fn open(argument: &Path) -> crate::Result<Self> {
        let carried = Path::new(CARRIED).join("recipe.toml");
        let (layout, path) = if argument.is_file() {
            (
                Layout::Checkout(argument.parent().unwrap_or(argument).to_owned()),
                argument.to_owned(),
            )
        } else if argument.join(&carried).is_file() {
            (
                Layout::Carried(argument.canonicalize().doing("find", argument)?),
                argument.join(carried),
            )
        } else {
            let builtin = builtin::names().collect::<Vec<_>>().join(", ");
            return Err(RecipeError::NotFound { path: argument.to_owned(), builtin }.into());
        };

        // These are found by their names, and they too could be links out of a release.
        for name in ["recipe.toml", "recipe.lock", "image.lock"] {
            layout.find(Path::new(name), &format!("{CARRIED}/{name}"))?;
        }
        let document = Document::read(&path)?;
        let recipe: Recipe = document.parse()?;
        check::recipe(&document, &recipe)?;
        let image_path = layout.find(&recipe.image, &format!("{CARRIED}/image.toml"))?;
        let image_document = Document::read(&image_path)?;
        let image = image_document.parse()?;

        let mut files = Tree::default();
        files.insert(format!("{CARRIED}/recipe.toml"), document.node());
        files.insert(format!("{CARRIED}/image.toml"), image_document.node());
        for written in &recipe.license_files {
            let carried =
                format!("{LICENSES}/{}", written.file_name().unwrap_or_default().display());
            let text = read_file(&layout.find(written, &carried)?)?;
            files.insert(carried, text.not_executable());
        }
        let mut series = BTreeMap::new();
        for component in &recipe.components {
            if let Some(directory) = &component.patches {
                series.insert(
                    component.name.clone(),
                    read_series(&layout, &recipe, &component.name, directory, &mut files)?,
                );
            }
        }
        let mut locals = BTreeMap::new();
        for source in &recipe.sources {
            if let Some(written) = &source.path {
                locals.insert(source.name.clone(), read_local(&layout, source, written)?);
            }
        }
        let positions = recipe.sources.iter().map(|source| source.name.clone()).zip(0..).collect();
        Ok(Self {
            positions,
            path,
            recipe,
            image_path,
            image,
            series,
            locals,
            files,
            argument: argument.to_owned(),
        })
    }

    /// Has hints call the recipe `argument`, as its user does, and not by its path.
    pub fn named(self, argument: &Path) -> Self {
        Self { argument: argument.to_owned(), ..self }
    }

    /// Whether its files are the user's own, and not those that a bundle or this program carries.
    pub fn is_editable(&self) -> bool {
        self.argument.is_file()
    }

    /// The source called `name`, which the recipe's checks have shown to exist.
    pub fn source(&self, name: &Name) -> &Source {
        &self.recipe.sources[self.positions[name]]
    }

    /// The patches of a component, in order.
    pub fn patches(&self, component: &Name) -> &[Patch] {
        self.series.get(component).map_or(&[], Vec::as_slice)
    }

    /// A source's licence: its own, or else the recipe's.
    pub fn license<'a>(&'a self, source: &'a Source) -> &'a str {
        source.license.as_deref().or(self.recipe.license.as_deref()).unwrap_or_default()
    }

    /// The digest of one of a component's patches.
    pub fn patch_digest(&self, component: &Name, patch: &Patch) -> Option<Digest> {
        patch.sha256.or_else(|| self.files.get(&carried_patch(component, &patch.file))?.sha256())
    }

    /// Leaves out the patches that `keep` declines, given each one's component. The series that
    /// the bundle carries says so too, and the result can be rebuilt like any other.
    pub fn retain_patches(&mut self, keep: impl Fn(&Name, &Patch) -> bool) {
        for (component, patches) in &mut self.series {
            let dropped: Vec<_> = patches.extract_if(.., |patch| !keep(component, patch)).collect();
            for patch in &dropped {
                self.files.remove(&carried_patch(component, &patch.file));
            }
            if !dropped.is_empty() {
                let series = Series { schema: document::SCHEMA, patches: patches.clone() };
                let text =
                    toml::to_string(&series).expect("a series is made of tables and strings");
                self.files.insert(
                    carried_patch(component, "series.toml"),
                    Node::bytes(text.as_bytes(), false),
                );
            }
        }
    }

    /// Leaves out the patch whose file is `name`, or the only one whose file name starts so.
    pub fn leave_out(&mut self, name: &str) -> Result<(), RecipeError> {
        let all: Vec<_> =
            self.series.values().flatten().map(|patch| patch.file.to_string()).collect();
        let starts =
            |file: &&String| file.rsplit('/').next().is_some_and(|last| last.starts_with(name));
        let file = match (
            all.iter().find(|file| *file == name),
            &all.iter().filter(starts).collect::<Vec<_>>()[..],
        ) {
            (Some(file), _) | (None, &[file]) => file,
            _ => return Err(RecipeError::NoSuchPatch { name: name.to_owned(), all }),
        };
        self.retain_patches(|_, patch| *patch.file != **file);
        Ok(())
    }

    /// The command that runs `verb` on this recipe, ready to paste into a shell.
    pub fn command(&self, verb: &str) -> String {
        format!("hrx-bundle {verb} {}", hrx_install::text::shell_word(self.argument.display()))
    }

    /// Adds the locks, which must exist and fit.
    pub fn locked(mut self) -> crate::Result<Locked> {
        let command = self.command("lock");
        let (lock_path, image_lock_path) =
            (lock::path_for(&self.path), lock::path_for(&self.image_path));
        let read = |path: &Path| match path.exists() {
            true => Document::read(path),
            false => {
                Err(RecipeError::Unlocked { lock: path.to_owned(), command: command.clone() }
                    .into())
            }
        };
        let stale = |lock, change| {
            Err(RecipeError::Stale { lock, change, command: command.clone() }.into())
        };

        // A recipe with only local sources has nothing to pin.
        let document = match self.recipe.sources.len() == self.locals.len() && !lock_path.exists() {
            true => Document::new(&lock_path, &lock::render(&RecipeLock::default())),
            false => read(&lock_path)?,
        };
        let lock: RecipeLock = self.parse_lock(&document)?;
        if let Some(change) = lock.change(&self.recipe) {
            return stale(lock_path, change);
        }
        let image_document = read(&image_lock_path)?;
        let image_lock: ImageLock = self.parse_lock(&image_document)?;
        if image_lock.definition != self.image.definition() {
            return stale(image_lock_path, Change::Image);
        }
        self.files.insert(format!("{CARRIED}/recipe.lock"), document.node());
        self.files.insert(format!("{CARRIED}/image.lock"), image_document.node());
        Ok(Locked { project: self, lock, image_lock })
    }
}

/// Reads a file, following links to it.
fn read_file(path: &Path) -> crate::Result<Node> {
    Ok(Node::read(&path.canonicalize().doing("read", path)?)?)
}

fn read_series(
    layout: &Layout,
    recipe: &Recipe,
    component: &Name,
    directory: &Path,
    files: &mut Tree,
) -> crate::Result<Vec<Patch>> {
    let find = |file: &str| layout.find(&directory.join(file), &carried_patch(component, file));
    let path = find("series.toml")?;
    let document = Document::read(&path)?;
    let series: Series = document.parse()?;
    check::series(&document, &series, recipe)?;
    files.insert(carried_patch(component, "series.toml"), document.node());

    for patch in series.patches.iter().filter(|patch| patch.from.is_none()) {
        let node = read_file(&find(&patch.file)?)?.not_executable();
        check_patch(patch, &node)?;
        files.insert(carried_patch(component, &patch.file), node);
    }
    let listed: BTreeSet<&str> = series.patches.iter().map(|patch| &*patch.file).collect();
    let directory = files::parent(&path);
    for entry in fs::read_dir(directory).doing("list", directory)?.flatten() {
        let file = entry.file_name().to_string_lossy().into_owned();
        let is_patch = [".patch", ".diff"].iter().any(|end| file.to_lowercase().ends_with(end));
        if is_patch && !listed.contains(&*file) {
            return Err(RecipeError::UnlistedPatch { series: path, file }.into());
        }
    }
    Ok(series.patches)
}

/// Checks a patch against the digest that its series states.
pub fn check_patch(patch: &Patch, content: &Node) -> Result<(), RecipeError> {
    match patch.sha256.zip(content.sha256()) {
        Some((expected, actual)) if expected != actual => {
            Err(RecipeError::PatchDigest { file: patch.file.to_string(), expected, actual })
        }
        _ => Ok(()),
    }
}

fn read_local(layout: &Layout, source: &Source, written: &Path) -> crate::Result<Local> {
    let path = layout.find(written, &carried_source(source))?;
    if matches!(layout, Layout::Carried(_)) && source.embed == Some(false) && !path.exists() {
        return Err(RecipeError::NotEmbedded { name: source.name.to_string() }.into());
    }
    if !path.is_dir() {
        return Ok(Local::File(read_file(&path)?));
    }
    // A stage inside the source would otherwise become an input of the next build.
    let skip = |inner: &Path| {
        inner.ends_with(".git")
            || source.exclude.iter().any(|pattern| pattern.covers(inner))
            || path.join(inner).join(CARRIED).is_dir()
    };
    let tree = Tree::read_except(&path, skip)?;
    let files = tree.iter().filter(|(_, node)| node.sha256().is_some());
    if let Some(path) = files
        .map(|(inner, _)| path.join(inner))
        .find(|path| crate::disk::secret_key::is_secret_key(path))
    {
        return Err(RecipeError::SecretKey { name: source.name.to_string(), path }.into());
    }
    Ok(Local::Directory(tree))
}

/// A project whose every input is pinned.
pub struct Locked {
    /// The project.
    pub project: Project,
    /// The pins of its downloads.
    pub lock: RecipeLock,
    /// The pins of its toolchain.
    pub image_lock: ImageLock,
}

impl Locked {
    /// The digest of a source, local or not.
    pub fn source_digest(&self, name: &Name) -> Digest {
        self.project.locals.get(name).map_or_else(|| self.lock.sources[name].sha256, Local::digest)
    }

    /// The files from which this build can be made again, at their places in the bundle: the
    /// project's own, and those local sources that `wanted` accepts.
    pub fn carried(&self, wanted: impl Fn(&Source) -> bool) -> Tree {
        let mut tree = self.project.files.clone();
        for (name, local) in &self.project.locals {
            let source = self.project.source(name);
            if wanted(source) {
                tree.extend(local.at(&carried_source(source)));
            }
        }
        tree
    }
}
