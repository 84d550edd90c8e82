//! Holds a stage to what its recipe promises, beyond the checks that any directory gets.

use std::path::Path;

use hrx_install::error::IoContext;
use hrx_install::manifest::dotted;
use hrx_tools::terminal;
use hrx_tools::words::some_of;

use super::private;
use crate::pack::{PackError, scan};
use crate::recipe::format::{Library, Recipe};
use crate::sandbox::WORK;
use crate::stage::audit::{Audit, audit};
use crate::stage::problem::{Faults, Problem};
use crate::stage::{self, Description, Role, elf};

/// What `pack` needs to know of the recipe, and of the libraries that were `renamed`: each one's
/// path, and the soname that it had.
pub fn description(recipe: &Recipe, renamed: &[(String, String)]) -> Description {
    let alias = |(path, soname): &(String, String)| {
        Path::new(path).with_file_name(soname).display().to_string()
    };
    let role = |library: &Library| Role {
        path: private::path(&library.path, &recipe.private_sonames),
        role: Some(library.role.to_string()),
        abi: library.abi.as_ref().map(ToString::to_string),
        aliases: Vec::new(),
    };
    let mut libraries: Vec<Role> = recipe.libraries.iter().map(role).collect();
    for library in renamed {
        match libraries.iter_mut().find(|stated| stated.path == library.0) {
            Some(stated) => stated.aliases.push(alias(library)),
            None => libraries.push(Role {
                path: library.0.clone(),
                role: None,
                abi: None,
                aliases: vec![alias(library)],
            }),
        }
    }
    Description {
        format: stage::FORMAT,
        name: recipe.name.to_string(),
        version: recipe.version.clone(),
        targets: recipe.targets.iter().map(ToString::to_string).collect(),
        libraries,
        plugins: recipe.plugins.clone(),
        host_libraries: recipe.host.libraries.iter().map(ToString::to_string).collect(),
    }
}

/// Every check that only reads the files of `stage`. Errors name paths inside the bundle.
pub fn check(recipe: &Recipe, stage: &Path) -> crate::Result<Audit> {
    let entries = scan(stage, &[]).map_err(|error| match error {
        PackError::Invalid { fault, .. } => super::BuildError::Unpackable(fault).into(),
        other => crate::Error::from(other),
    })?;
    let audited = audit(stage, &entries, Description::read(stage)?.as_ref(), &[])?;
    let read = |path: &str| std::fs::read(stage.join(path)).doing("read", &stage.join(path));
    let mut faults = Faults::default();
    for library in &audited.libraries {
        if let Some(text) = build_path(&read(&library.path)?) {
            faults.add(&library.path, Problem::BuildPath(text));
        }
    }
    for library in &recipe.libraries {
        let path = private::path(&library.path, &recipe.private_sonames);
        if let Err(problem) = check_exports(library, &read(&path)?) {
            faults.add(path, problem);
        }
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
            faults.add(&floor.library, problem);
        }
    }
    faults.refuse()?;
    if !audited.warnings.0.is_empty() {
        terminal::warn(&audited.warnings);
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
