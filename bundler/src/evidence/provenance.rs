//! The in-toto statement, with SLSA v1 provenance.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{package_purl, source_purl};
use crate::disk::tree::{Node, Tree};
use crate::recipe::format::Address;
use crate::recipe::{CARRIED, Local, Locked, carried_patch};

/// Where a bundle carries it.
pub const PATH: &str = "share/hrx/provenance.intoto.json";

pub(super) fn statement(locked: &Locked, payload: &Tree) -> Value {
    let recipe = &locked.project.recipe;
    let subject = |(path, node): (&str, &Node)| {
        Some(json!({ "name": path, "digest": { "sha256": node.sha256()? } }))
    };
    json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": payload.iter().filter_map(subject).collect::<Vec<_>>(),
        "predicateType": "https://slsa.dev/provenance/v1",
        "predicate": {
            "buildDefinition": {
                "buildType": "urn:hrx:build-type:recipe:v1",
                "externalParameters": {
                    "name": recipe.name,
                    "version": recipe.version,
                    "recipe": format!("{CARRIED}/recipe.toml"),
                },
                "resolvedDependencies": dependencies(locked),
            },
            "runDetails": { "builder": { "id": "urn:hrx:builder:hrx-bundle" } },
        },
    })
}

fn dependencies(locked: &Locked) -> Vec<Value> {
    let project = &locked.project;
    let file = |name: String, path: String| json!({ "name": name, "digest": { "sha256": project.files.get(&path).and_then(Node::sha256) } });
    let mut list: Vec<_> = ["recipe", "image"]
        .map(|name| file(name.to_owned(), format!("{CARRIED}/{name}.toml")))
        .into();

    for source in &project.recipe.sources {
        let directory = matches!(project.locals.get(&source.name), Some(Local::Directory(_)));
        let algorithm = if directory { "hrxTreeV1" } else { "sha256" };
        list.push(json!({
            "name": format!("source {}", source.name),
            "uri": source_purl(source),
            "downloadLocation": source.address().filter(|address| matches!(address, Address::Url(_))).map(|url| url.to_string()),
            "digest": { algorithm: locked.source_digest(&source.name) },
        }));
    }
    for (component, patches) in &project.series {
        list.push(file(format!("series {component}"), carried_patch(component, "series.toml")));
        list.extend(patches.iter().map(|patch| {
            json!({ "name": format!("patch {component}/{}", patch.file), "digest": { "sha256": project.patch_digest(component, patch) } })
        }));
    }
    if let Some(base) = &locked.image_lock.base {
        let reference = base.image.reference();
        list.push(json!({ "name": "base image", "uri": format!("oci://{}", reference.name()), "digest": { "sha256": reference.digest() } }));
    }
    list.extend(locked.image_lock.packages.iter().map(|package| {
        json!({ "name": format!("package {}", package.name), "uri": package_purl(locked, package), "digest": { "sha256": package.sha256 } })
    }));
    list
}

/// The statement of the bundle at `root`, or null if it has none that can be read.
fn read(root: &Path) -> Value {
    let path =
        crate::disk::archive::resolve(root, Path::new(PATH)).ok().filter(|path| path.is_file());
    path.and_then(|path| {
        hrx_install::files::read_limited(&path, "a provenance statement", 64 << 20).ok()
    })
    .and_then(|bytes| serde_json::from_slice(&bytes).ok())
    .unwrap_or_default()
}

/// The files that were built or installed into the bundle at `root`.
pub fn subjects(root: &Path) -> BTreeSet<PathBuf> {
    let statement = read(root);
    let list = statement["subject"].as_array().into_iter().flatten();
    list.filter_map(|subject| subject["name"].as_str().map(PathBuf::from)).collect()
}

/// The digest of each input, by name, that the bundle at `root` was built from.
pub fn inputs(root: &Path) -> BTreeMap<String, String> {
    let statement = read(root);
    let list = statement["predicate"]["buildDefinition"]["resolvedDependencies"].as_array();
    let input = |entry: &Value| {
        Some((
            entry["name"].as_str()?.to_owned(),
            entry["digest"].as_object()?.values().next()?.as_str()?.to_owned(),
        ))
    };
    list.into_iter().flatten().filter_map(input).collect()
}
