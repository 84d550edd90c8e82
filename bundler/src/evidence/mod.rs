//! What a release says about where it came from.
//!
//! All of it is a function of the inputs and the outputs: none of it holds a clock, a random
//! number, or the name of an engine, a machine or a version of this program.

pub mod notices;
pub mod provenance;
mod sbom;

use std::collections::BTreeMap;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

use hrx_tools::terminal;
use serde_json::Value;

use crate::disk::cache::Cache;
use crate::disk::files;
use crate::disk::store::Store;
use crate::disk::tree::{Node, Tree};
use crate::inputs::sources;
use crate::recipe::text::Name;
use crate::recipe::{LICENSES, Locked};

/// Where a source archive keeps its input store.
pub const ARCHIVED_STORE: &str = "inputs";

/// The licence texts, the SBOM and the provenance. `payload` is what the bundle is for, and
/// `outputs` the part of it that each component made.
pub fn collect(
    locked: &Locked,
    cache: &Cache,
    payload: &Tree,
    outputs: &BTreeMap<Name, Tree>,
) -> crate::Result<Tree> {
    let mut tree = Tree::default();
    for source in &locked.project.recipe.sources {
        let inherits = source.license.is_none() && source.license_files.is_none();
        if inherits || source.license_files.as_ref().is_some_and(Vec::is_empty) {
            continue;
        }
        let texts = sources::members(locked, cache, source, source.license_files.as_deref())?;
        if texts.iter().next().is_none() {
            terminal::warn(format!(
                "the source `{}` has no licence text at its top, so the bundle has none for it; name one with `license-files`",
                source.name
            ));
        }
        tree.extend(texts.under(&format!("{LICENSES}/{}", source.name)));
    }
    tree.insert(sbom::PATH, json(sbom::document(locked, outputs)));
    tree.insert(provenance::PATH, json(provenance::statement(locked, payload)));
    Ok(tree)
}

/// A JSON file with sorted keys and no nulls.
pub fn json(mut value: Value) -> Node {
    fn drop_nulls(value: &mut Value) {
        match value {
            Value::Object(fields) => {
                fields.retain(|_, field| !field.is_null());
                fields.values_mut().for_each(drop_nulls);
            }
            Value::Array(items) => items.iter_mut().for_each(drop_nulls),
            _ => {}
        }
    }
    drop_nulls(&mut value);
    // Whether maps keep their order depends on features that other crates may switch on.
    value.sort_all_objects();
    Node::bytes(format!("{value:#}\n").as_bytes(), false)
}

/// Writes the archive of every input into `directory`, and returns its path.
///
/// It is a plain tar file, as nearly all of it is compressed already.
pub fn source_archive(locked: &Locked, cache: &Cache, directory: &Path) -> crate::Result<PathBuf> {
    locked.fetch(&cache.store, |input| !cache.store.has(input.sha256))?;
    let mut tree = locked.carried(|_| true);
    for input in locked.inputs() {
        let node = Node::stored(input.verified(&cache.store)?, input.sha256);
        tree.insert(format!("{ARCHIVED_STORE}/{}", Store::place(input.sha256)), node);
    }
    let (recipe, machine) = (&locked.project.recipe, locked.project.image.architecture.machine());
    let stem = format!("{}-{}-{machine}-linux.sources", recipe.name, recipe.version);
    let path = directory.join(format!("{stem}.tar"));
    let mut file = files::temporary_file(directory)?;
    tree.under(&stem).write_tar(BufWriter::with_capacity(1 << 18, &mut file), &path)?;
    files::persist(file, &path)?;
    Ok(path)
}

/// A package URL: `pkg:KIND/NAME@VERSION`.
fn purl(kind: &str, name: &str, version: Option<&str>) -> String {
    let encode = |text: &str| {
        let byte = |byte: u8| match byte.is_ascii_alphanumeric() || b".-_~:".contains(&byte) {
            true => char::from(byte).to_string(),
            false => format!("%{byte:02X}"),
        };
        text.bytes().map(byte).collect::<String>()
    };
    format!(
        "pkg:{kind}/{}{}",
        encode(name),
        version.map(|version| format!("@{}", encode(version))).unwrap_or_default()
    )
}

fn package_purl(locked: &Locked, package: &crate::recipe::lock::Package) -> String {
    purl(
        &format!("deb/{}", locked.project.image.distribution),
        &package.name,
        Some(&package.version),
    )
}

fn source_purl(source: &crate::recipe::format::Source) -> String {
    match (&source.purl, source.address()) {
        (Some(stated), _) => stated.to_string(),
        (None, Some(crate::recipe::format::Address::Crate(name))) => {
            format!("pkg:cargo/{}", name.replace('+', "%2B"))
        }
        _ => purl("generic", &source.name, source.version.as_deref()),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn package_urls_escape_what_would_change_their_meaning() {
        assert_eq!(
            super::purl("deb/debian", "g++", Some("4:12+b1 ?#")),
            "pkg:deb/debian/g%2B%2B@4:12%2Bb1%20%3F%23"
        );
    }
}
