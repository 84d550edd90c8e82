//! The CycloneDX 1.6 bill of materials.

use std::collections::{BTreeMap, BTreeSet};

use hrx_install::Digest;
use serde_json::{Value, json};

use super::{package_purl, source_purl};
use crate::disk::tree::Tree;
use crate::recipe::format::{Address, Component, Source};
use crate::recipe::text::Name;
use crate::recipe::{Local, Locked, Project, carried_patch};

/// Where a bundle carries it.
pub const PATH: &str = "share/hrx/sbom.cdx.json";

/// The sources and the built files are its components. The toolchain is its formulation, which is
/// where CycloneDX keeps what made a product but is no part of it.
pub(super) fn document(locked: &Locked, outputs: &BTreeMap<Name, Tree>) -> Value {
    let recipe = &locked.project.recipe;
    let mut components: Vec<_> = recipe.sources.iter().map(|entry| source(locked, entry)).collect();
    let installed = recipe.sources.iter().filter(|source| source.install.is_some());
    let mut top: Vec<_> = installed.map(|source| format!("source:{}", source.name)).collect();
    let mut dependencies = Vec::new();
    for component in &recipe.components {
        let made_from = sources_of(&locked.project, component);
        for (path, sha256) in
            outputs[&component.name].iter().filter_map(|(path, node)| Some((path, node.sha256()?)))
        {
            let reference = format!("file:{path}");
            components.push(json!({ "type": "file", "bom-ref": reference, "name": path, "hashes": hashes(sha256) }));
            dependencies.push(json!({ "ref": reference, "dependsOn": made_from }));
            top.push(reference);
        }
    }
    dependencies.push(json!({ "ref": "bundle", "dependsOn": top }));
    json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            "component": { "type": "library", "bom-ref": "bundle", "name": recipe.name, "version": recipe.version, "description": recipe.description },
            "tools": { "components": [{ "type": "application", "name": "hrx-bundle" }] },
        },
        "components": components,
        "dependencies": dependencies,
        "formulation": [{ "bom-ref": "toolchain", "components": toolchain(locked) }],
    })
}

fn hashes(sha256: Digest) -> Value {
    json!([{ "alg": "SHA-256", "content": sha256 }])
}

/// The references of the sources that go into a component, directly or through those it needs.
fn sources_of(project: &Project, component: &Component) -> BTreeSet<String> {
    let mut wanted = BTreeSet::from([&component.name]);
    let mut found = BTreeSet::new();
    // A component needs only earlier ones, so one pass backwards reaches them all.
    for next in project.recipe.components.iter().rev() {
        if wanted.contains(&next.name) {
            wanted.extend(&next.needs);
            let patched =
                project.patches(&next.name).iter().filter_map(|patch| patch.from.as_ref());
            found.extend(
                patched
                    .chain(&next.seeds)
                    .chain([&next.source])
                    .map(|name| format!("source:{name}")),
            );
        }
    }
    found
}

fn source(locked: &Locked, source: &Source) -> Value {
    let project = &locked.project;
    let directory = matches!(project.locals.get(&source.name), Some(Local::Directory(_)));
    let download = source
        .address()
        .and_then(|address| if let Address::Url(url) = address { Some(url) } else { None });
    let links = [("website", source.homepage.as_ref()), ("distribution", download.as_ref())];
    let links: Vec<_> = links
        .iter()
        .filter_map(|(kind, url)| Some(json!({ "type": kind, "url": (*url)? })))
        .collect();

    let mut patches = Vec::new();
    for component in
        project.recipe.components.iter().filter(|component| component.source == source.name)
    {
        patches.extend(project.patches(&component.name).iter().map(|patch| {
            let carried = patch.from.is_none().then(|| json!({ "url": carried_patch(&component.name, &patch.file).replace(' ', "%20") }));
            json!({
                "type": "unofficial",
                "diff": carried,
                "resolves": [{ "type": "enhancement", "name": patch.file, "description": patch.purpose }],
            })
        }));
    }
    json!({
        "type": "library",
        "bom-ref": format!("source:{}", source.name),
        "name": source.name,
        "version": source.version,
        "purl": source_purl(source),
        "cpe": source.cpe,
        "hashes": (!directory).then(|| hashes(locked.source_digest(&source.name))),
        "licenses": [{ "expression": project.license(source) }],
        "externalReferences": (!links.is_empty()).then_some(links),
        "pedigree": (!patches.is_empty()).then(|| json!({ "patches": patches })),
    })
}

fn toolchain(locked: &Locked) -> Vec<Value> {
    let base = locked.image_lock.base.iter().map(|base| {
        let reference = base.image.reference();
        json!({ "type": "container", "name": reference.name(), "hashes": reference.digest().map(hashes) })
    });
    let packages = locked.image_lock.packages.iter().map(|package| {
        json!({
            "type": "application",
            "name": package.name,
            "version": package.version,
            "purl": package_purl(locked, package),
            "hashes": hashes(package.sha256),
        })
    });
    base.chain(packages).collect()
}
