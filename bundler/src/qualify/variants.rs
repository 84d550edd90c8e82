//! Builds a recipe with each set of patches, and compares the results.

use std::path::{Path, PathBuf};

use hrx_tools::terminal;

use super::QualifyError;
use super::analysis::{Judgement, Verdict};
use super::measure::Bench;
use super::record::{PatchName, Record, Role};
use crate::build;
use crate::disk::cache::Cache;
use crate::disk::tree::Node;
use crate::inputs::open_recipe;
use crate::probe::subject;
use crate::recipe::format::{Need, Patch};

/// The stages of one recipe.
pub struct Variants<'a> {
    recipe: &'a Path,
    cache: &'a Cache,
    options: &'a build::Options,
    directory: &'a Path,
    /// Every patch, in order.
    pub patches: Vec<(PatchName, Patch)>,
    /// Each stage so far, with the patches that it lacks.
    built: Vec<(Vec<PatchName>, PathBuf)>,
}

impl<'a> Variants<'a> {
    /// Stages go under `directory`. `whole` is one that already has every patch.
    pub fn new(
        recipe: &'a Path,
        whole: Option<&Path>,
        cache: &'a Cache,
        options: &'a build::Options,
        directory: &'a Path,
    ) -> crate::Result<Self> {
        let project = open_recipe(recipe, cache)?.locked()?.project;
        if let Some(stage) = whole {
            let is_there = |(path, node): (&str, &Node)| {
                Node::read(&stage.join(path)).is_ok_and(|found| found.sha256() == node.sha256())
            };
            if !project.files.iter().all(is_there) {
                return Err(QualifyError::OtherRecipe(stage.into()).into());
            }
        }
        let mut patches = Vec::new();
        for component in &project.recipe.components {
            patches.extend(project.patches(&component.name).iter().map(|patch| {
                let (component, file) = (component.name.to_string(), patch.file.to_string());
                (PatchName { component, file }, patch.clone())
            }));
        }
        let built = Vec::from_iter(whole.map(|stage| (Vec::new(), stage.to_owned())));
        Ok(Self { recipe, cache, options, directory, patches, built })
    }

    pub fn optional(&self) -> Vec<PatchName> {
        let optional = self.patches.iter().filter(|(_, patch)| patch.need == Need::Optional);
        optional.map(|(name, _)| name.clone()).collect()
    }

    /// The stage that has every patch but these.
    pub fn without(&mut self, left_out: &[PatchName]) -> crate::Result<PathBuf> {
        if let Some((_, stage)) = self.built.iter().find(|(lacks, _)| lacks == left_out) {
            return Ok(stage.clone());
        }
        let mut project = open_recipe(self.recipe, self.cache)?;
        project.retain_patches(|component, patch| {
            !left_out.iter().any(|name| name.component == **component && name.file == *patch.file)
        });
        let stage = self.directory.join(format!("variant-{}", self.built.len()));
        build::build(&project.locked()?, self.cache, &stage, self.options)?;
        self.built.push((left_out.to_vec(), stage.clone()));
        Ok(stage)
    }

    /// The stage that has the required patches, and these optional ones.
    pub fn with(&mut self, chosen: &[PatchName]) -> crate::Result<PathBuf> {
        let mut left_out = self.optional();
        left_out.retain(|name| !chosen.contains(name));
        let files: Vec<_> = chosen.iter().map(|name| name.file.as_str()).collect();
        let variant = match &files[..] {
            [] => "the required patches only".into(),
            files => format!("the required patches and {}", files.join(", ")),
        };
        if self.built.iter().all(|(lacks, _)| *lacks != left_out) {
            terminal::note(format!("Building the variant with {variant}"));
        }
        self.without(&left_out)
            .map_err(|source| QualifyError::Variant { variant, source: source.into() }.into())
    }

    /// Times each optional patch alone, all together, and then those that were kept.
    pub fn compare(&mut self, bench: &Bench<'_>, record: &mut Record) -> crate::Result<()> {
        let optional = self.optional();
        // All are built first: a variant that doesn't build then wastes no time on the device.
        let baseline = subject::stage(&self.with(&[])?)?;
        for patch in optional.chunks(1) {
            self.with(patch)?;
        }
        let mut judge = |role, patches: &[PatchName]| -> crate::Result<_> {
            let candidate = subject::stage(&self.with(patches)?)?;
            let comparison = bench.compare(role, patches.to_vec(), [&baseline, &candidate])?;
            let judgement = Judgement::of(&comparison);
            record.comparisons.push(comparison);
            Ok(judgement)
        };
        let mut kept = Vec::new();
        for patch in optional.chunks(1) {
            match judge(Role::Alone, patch)? {
                judgement if !judgement.decides() => return Ok(()),
                judgement if judgement.verdict == Verdict::Gain => kept.extend_from_slice(patch),
                _ => {}
            }
        }
        // Where every patch is kept, the final library is the one that has them all.
        if optional.len() > 1 && kept != optional {
            judge(Role::Together, &optional)?;
        }
        if !kept.is_empty() {
            judge(Role::Retained, &kept)?;
        }
        Ok(())
    }
}
