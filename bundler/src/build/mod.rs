//! From a locked recipe to an audited stage.

mod capabilities;
mod component;
mod error;
mod load;
mod log;
mod patch;
mod private;
mod promises;
mod stage;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::path::Path;

use hrx_install::error::IoContext;
use hrx_install::manifest::STAGE_DESCRIPTION;

use self::component::Task;
pub use self::error::BuildError;
use crate::disk::cache::Cache;
use crate::disk::tree::Tree;
use crate::evidence;
use crate::inputs::sources;
use crate::recipe::Locked;
use crate::recipe::format::Component;
use crate::sandbox::{Engine, EngineKind, SandboxError};

/// How to build. None of it changes the result.
pub struct Options {
    /// The engine; by default the first that works.
    pub engine: Option<EngineKind>,
    /// What steps get as `JOBS`.
    pub jobs: NonZeroUsize,
    /// Compile every component again, whatever the cache holds.
    pub fresh: bool,
    /// Open a shell in the sandbox if a patch or a step fails.
    pub shell: bool,
}

/// What a build did.
#[derive(Default, serde::Serialize)]
pub struct Report {
    /// The components that were compiled.
    pub compiled: Vec<String>,
    /// The components that came from the cache.
    pub reused: Vec<String>,
}

/// What the parts of one build share.
struct Builder<'a> {
    locked: &'a Locked,
    cache: &'a Cache,
    engine: Engine,
    options: &'a Options,
    /// A directory that lasts until the build ends.
    scratch: &'a Path,
}

/// Builds the stage `out`. An earlier stage there is replaced, once the new one has passed the audit.
pub fn build(
    locked: &Locked,
    cache: &Cache,
    out: &Path,
    options: &Options,
) -> crate::Result<Report> {
    let architecture = locked.project.image.architecture;
    if architecture.machine() != std::env::consts::ARCH {
        return Err(SandboxError::Architecture { image: architecture.machine() }.into());
    }
    let out = &out.canonicalize().or_else(|_| std::path::absolute(out)).doing("find", out)?;
    stage::require_replaceable(out)?;
    let engine = Engine::find(options.engine)?;
    locked.fetch(&cache.store, |input| !cache.store.has(input.sha256))?;

    let scratch = cache.scratch()?;
    let builder = Builder { locked, cache, engine, options, scratch: scratch.path() };
    let mut report = Report::default();
    let tree = builder.contents(&mut report)?;

    stage::replace(out, |new| {
        tree.write(new, None)?;
        builder.load(&tree, &promises::check(&locked.project.recipe, new)?.libraries)?;
        builder.probe(&tree, new)
    })?;
    Ok(report)
}

impl Builder<'_> {
    /// Everything that goes into the stage.
    fn contents(&self, report: &mut Report) -> crate::Result<Tree> {
        let (locked, recipe) = (self.locked, &self.locked.project.recipe);
        let mut tree = Tree::default();
        let add =
            |tree: &mut Tree, part| tree.merge(part).map_err(|path| BuildError::Collision { path });

        for source in &recipe.sources {
            if let Some(path) = &source.install {
                add(&mut tree, sources::whole(locked, self.cache, source, path)?)?;
            }
        }
        let (mut earlier, mut outputs, mut renamed) =
            (BTreeMap::new(), BTreeMap::new(), Vec::new());
        for component in &recipe.components {
            let (installed, compiled) =
                Task { builder: self, component, earlier: &earlier }.installed()?;
            if compiled { &mut report.compiled } else { &mut report.reused }
                .push(component.name.to_string());
            let selected = select(component, &installed)?;
            for (path, node) in selected.iter().filter(|(_, node)| node.sha256().is_some()) {
                crate::stage::pkgconfig::check(path, || node.content())?;
            }
            let selected = private::apply(selected, &recipe.private_sonames, &mut renamed)?;
            add(&mut tree, selected.clone())?;
            outputs.insert(component.name.clone(), selected);
            earlier.insert(component.name.clone(), installed);
        }

        let is_absent = |soname: &&crate::recipe::text::Name| {
            renamed.iter().all(|(_, found)| *found != ***soname)
        };
        if let Some(soname) = recipe.private_sonames.iter().find(is_absent) {
            return Err(BuildError::NoSuchSoname(soname.to_string()).into());
        }

        let evidence = evidence::collect(locked, self.cache, &tree, &outputs)?;
        add(&mut tree, evidence)?;
        add(
            &mut tree,
            locked.carried(|source| source.install.is_none() && source.embed != Some(false)),
        )?;
        add(
            &mut tree,
            Tree::from_iter([(
                STAGE_DESCRIPTION.to_owned(),
                evidence::json(serde_json::json!(promises::description(recipe, &renamed))),
            )]),
        )?;
        Ok(tree)
    }
}

/// The part of what a component installed that its `outputs` name.
fn select(component: &Component, installed: &Tree) -> Result<Tree, BuildError> {
    let mut selected = Tree::default();
    for pattern in &component.outputs {
        let matching = || installed.iter().filter(|(path, _)| pattern.covers(Path::new(path)));
        if matching().next().is_none() {
            let paths: Vec<_> = installed.iter().map(|(path, _)| path.to_owned()).collect();
            let mut archives = paths.clone();
            archives.retain(|path| path.ends_with(".a"));
            let has_shared =
                paths.iter().any(|path| path.ends_with(".so") || path.contains(".so."));
            if pattern.contains(".so") && !has_shared && !archives.is_empty() {
                return Err(BuildError::OnlyStatic {
                    component: component.name.to_string(),
                    pattern: pattern.to_string(),
                    installed: hrx_tools::words::some_of(&archives),
                });
            }
            let installed = if paths.is_empty() {
                "nothing".to_owned()
            } else {
                hrx_tools::words::some_of(&paths)
            };
            return Err(BuildError::NoOutput {
                component: component.name.to_string(),
                pattern: pattern.to_string(),
                installed,
            });
        }
        selected.extend(matching().map(|(path, node)| (path.to_owned(), node.clone())));
    }
    Ok(selected)
}
