//! The rules that span several keys of a recipe or a series.

use std::collections::BTreeSet;

use super::document::{Document, unknown};
use super::error::{RecipeError, Rule};
use super::format::{Recipe, Series};

/// The variables that the build sets, and a recipe may not.
const RESERVED_VARIABLES: [&str; 5] = ["DEPS", "JOBS", "OUT", "SEEDS", "SOURCE_DATE_EPOCH"];

/// One entry of an array of tables.
struct Entry<'a> {
    document: &'a Document,
    table: &'static str,
    index: usize,
    name: &'a str,
}

impl Entry<'_> {
    fn require(&self, holds: bool, key: &str, rule: Rule) -> Result<(), RecipeError> {
        self.require_of(format!("the {} `{}`", self.table, self.name), holds, key, rule)
    }

    fn require_of(
        &self,
        subject: String,
        holds: bool,
        key: &str,
        rule: Rule,
    ) -> Result<(), RecipeError> {
        if holds {
            return Ok(());
        }
        Err(RecipeError::Rule {
            place: self.document.place_of(self.table, self.index, key),
            subject,
            rule,
        })
    }

    fn refers(
        &self,
        key: &str,
        kind: &'static str,
        name: &str,
        known: &BTreeSet<&str>,
    ) -> Result<(), RecipeError> {
        if known.contains(name) {
            return Ok(());
        }
        let known = Vec::from_iter(known.iter().copied());
        Err(unknown(self.document.place_of(self.table, self.index, key), kind, name, &known))
    }
}

pub fn recipe(document: &Document, recipe: &Recipe) -> Result<(), RecipeError> {
    let mut sources = BTreeSet::new();
    for (index, source) in recipe.sources.iter().enumerate() {
        let entry = Entry { document, table: "source", index, name: &source.name };
        let local = source.path.is_some();
        entry.require(sources.insert(entry.name), "name", Rule::Duplicate)?;
        entry.require(
            source.addresses().count() + usize::from(local) == 1,
            "name",
            Rule::OneAddress,
        )?;
        entry.require(
            source.license.is_some() || local && recipe.license.is_some(),
            "name",
            Rule::NoLicense,
        )?;
        entry.require(!local || source.sha256.is_none(), "sha256", Rule::LocalDigest)?;
        entry.require(
            local || source.exclude.is_empty() && source.embed.is_none(),
            "name",
            Rule::NotLocal,
        )?;
    }

    let mut components = BTreeSet::new();
    for (index, component) in recipe.components.iter().enumerate() {
        let entry = Entry { document, table: "component", index, name: &component.name };
        entry.require(!components.contains(entry.name), "name", Rule::Duplicate)?;
        entry.refers("source", "source", &component.source, &sources)?;
        for seed in &component.seeds {
            entry.refers("seeds", "source", seed, &sources)?;
        }
        for need in &component.needs {
            entry.refers("needs", "earlier component", need, &components)?;
        }
        for (name, value) in &component.env {
            let subject = || format!("the variable `{name}`");
            entry.require_of(
                subject(),
                !RESERVED_VARIABLES.contains(&&**name),
                "env",
                Rule::Reserved,
            )?;
            entry.require_of(subject(), !value.contains('\0'), "env", Rule::Nul)?;
        }
        entry.require(
            !component.steps.iter().any(|step| step.contains('\0')),
            "steps",
            Rule::Nul,
        )?;
        components.insert(entry.name);
    }

    let (mut paths, mut roles) = (BTreeSet::new(), BTreeSet::new());
    for (index, library) in recipe.libraries.iter().enumerate() {
        let entry = Entry { document, table: "library", index, name: &library.path };
        entry.require(paths.insert(&library.path), "path", Rule::Duplicate)?;
        let new_role = roles.insert(&library.role);
        entry.require_of(
            format!("the role `{}`", library.role),
            new_role,
            "role",
            Rule::Duplicate,
        )?;
    }
    Ok(())
}

pub fn series(document: &Document, series: &Series, recipe: &Recipe) -> Result<(), RecipeError> {
    let mut files = BTreeSet::new();
    let sources: BTreeSet<&str> = recipe.sources.iter().map(|source| &*source.name).collect();
    for (index, patch) in series.patches.iter().enumerate() {
        let entry = Entry { document, table: "patch", index, name: &patch.file };
        entry.require(files.insert(&patch.file), "file", Rule::Duplicate)?;
        if let Some(from) = &patch.from {
            entry.refers("from", "source", from, &sources)?;
            entry.require(
                patch.sha256.is_some() && patch.credit.is_some(),
                "from",
                Rule::Uncredited,
            )?;
        }
    }
    Ok(())
}
