//! Holds a stage to what its recipe promises, beyond the checks that any directory gets.

use std::path::Path;

use hrx::internal::IoContext;
use hrx::manifest::dotted;

use crate::audit::{Audit, AuditError, Problem, audit};
use crate::elf;
use crate::pack::{PackError, scan};
use crate::recipe::format::{Library, Recipe};
use crate::sandbox::WORK;
use crate::stage::{self, Description, Role};
use crate::words::some_of;

/// What `pack` needs to know of the recipe.
pub fn description(recipe: &Recipe) -> Description {
    let role = |library: &Library| Role {
        path: library.path.to_string(),
        role: Some(library.role.to_string()),
        abi: library.abi.as_ref().map(ToString::to_string),
    };
    Description {
        format: stage::FORMAT,
        name: recipe.name.to_string(),
        version: recipe.version.clone(),
        targets: recipe.targets.iter().map(ToString::to_string).collect(),
        libraries: recipe.libraries.iter().map(role).collect(),
        host_libraries: recipe.host.libraries.iter().map(ToString::to_string).collect(),
    }
}

/// Every check that only reads the files of `stage`. Errors name paths inside the bundle.
pub fn check(recipe: &Recipe, stage: &Path) -> crate::Result<Audit> {
    let entries = scan(stage).map_err(|error| match error {
        PackError::Invalid { fault, .. } => super::BuildError::Unpackable(fault).into(),
        other => crate::Error::from(other),
    })?;
    let audited =
        audit(stage, &entries, Some(&description(recipe))).map_err(|error| match error {
            AuditError::Library { path, problem } => AuditError::Library {
                path: path.strip_prefix(stage).unwrap_or(&path).to_owned(),
                problem,
            },
            other => other,
        })?;
    let read = |path: &str| std::fs::read(stage.join(path)).doing("read", &stage.join(path));
    let refuse = |path: &str, problem| AuditError::Library { path: path.into(), problem };
    for library in &audited.libraries {
        if let Some(text) = build_path(&read(&library.path)?) {
            return Err(refuse(&library.path, Problem::BuildPath(text)).into());
        }
    }
    for library in &recipe.libraries {
        check_exports(library, &read(&library.path)?)
            .map_err(|problem| refuse(&library.path, problem))?;
    }
    for (key, cap, floor) in [
        ("max-glibc", &recipe.host.max_glibc, &audited.glibc),
        ("max-libstdcxx", &recipe.host.max_libstdcxx, &audited.glibcxx),
    ] {
        if let (Some(cap), Some(floor)) = (cap, floor)
            && dotted(&floor.version) > dotted(cap)
        {
            let problem = Problem::AboveCap {
                needed: floor.symbol_version.clone(),
                key,
                cap: cap.to_string(),
            };
            return Err(refuse(&floor.library, problem).into());
        }
    }
    Ok(audited)
}

/// The first path under the sandbox's work directory that `bytes` hold.
fn build_path(bytes: &[u8]) -> Option<String> {
    let start = memchr::memmem::find(bytes, format!("{WORK}/").as_bytes())?;
    Some(
        bytes[start..]
            .iter()
            .take_while(|byte| byte.is_ascii_graphic())
            .take(200)
            .map(|byte| char::from(*byte))
            .collect(),
    )
}

fn check_exports(library: &Library, bytes: &[u8]) -> Result<(), Problem> {
    let exported = elf::exports(bytes).map_err(|error| Problem::NotLoadable(error.into()))?;
    let missing: Vec<_> = library
        .exports
        .iter()
        .map(ToString::to_string)
        .filter(|name| !exported.contains(name))
        .collect();
    if !missing.is_empty() {
        return Err(Problem::NotExported(some_of(&missing)));
    }
    let allowed = |name: &String| {
        library.only_exports.is_empty()
            || library.only_exports.iter().any(|pattern| pattern.covers(Path::new(name)))
    };
    let extra: Vec<_> = exported.into_iter().filter(|name| !allowed(name)).collect();
    if extra.is_empty() { Ok(()) } else { Err(Problem::AlsoExported(some_of(&extra))) }
}
