//! A snapshot of the library's public API, read from the pages that rustdoc makes of it.

use std::collections::{BTreeMap, BTreeSet};

use expect_test::expect_file;
use hrx_test_support::{Run, repository};

use crate::cargo::{cargo, read, scratch};

/// What is no promise: traits that come and go with the compiler's version, and the ones that only
/// the crates behind `hrx::` can name.
const INCIDENTAL: &[&str] = &[
    "Freeze for",
    "Unpin for",
    "UnwindSafe for",
    "StructuralPartialEq",
    "Ext for",
    "From<Scalar>",
    "IoContext<T> for",
];

/// Each piece of `html` that lies between `open` and `close`.
fn between<'a>(html: &'a str, open: &'a str, close: &'a str) -> impl Iterator<Item = &'a str> {
    html.split(open).skip(1).map(move |rest| rest.split(close).next().unwrap())
}

/// The text of `html`, without the buttons that rustdoc adds to it.
fn text(html: &str) -> String {
    let pieces = html.split('<').enumerate().filter(|(_, piece)| !piece.starts_with("span>Show "));
    let text: String = pieces
        .map(|(index, piece)| if index == 0 { piece } else { piece.split_once('>').unwrap().1 })
        .collect();
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&#39;", "'"), ("&quot;", "\""), ("&amp;", "&")];
    entities.iter().fold(text, |text, (from, to)| text.replace(from, to)).replace(" ⓘ", "")
}

/// An item's declaration; then, sorted, its methods and the traits that it implements.
fn item(page: &str) -> String {
    let own = page.split("<h2 id=\"blanket-implementations\"").next().unwrap();
    let (mut blocks, mut block) = (BTreeMap::<_, BTreeSet<_>>::new(), None);
    for header in between(own, "class=\"code-header\">", "</h") {
        let header = text(&header.replace("<div class=\"where\">", " "));
        let header = header.split_whitespace().collect::<Vec<_>>().join(" ");
        if header.starts_with("impl") {
            let is_trait = header.contains(" for ");
            let is_promise = INCIDENTAL.iter().all(|name| !header.contains(name));
            block = (!is_trait).then(|| header.clone());
            if is_promise {
                blocks.entry((is_trait, header)).or_default();
            }
        } else if let Some(block) = &block {
            let method = header.replace("( ", "(").replace(", )", ")");
            blocks.entry((false, block.clone())).or_default().insert(format!("\n    {method}"));
        }
    }
    let declaration = text(between(page, "item-decl\">", "</pre>").next().unwrap());
    blocks.into_iter().fold(declaration, |text, ((_, header), methods)| {
        format!("{text}\n{header}{}", String::from_iter(methods))
    })
}

/// The name and the page of each item that a crate exports.
fn pages(library: &str) -> Vec<(String, String)> {
    let directory = scratch("target/doc").join(library);
    let index = read(directory.join("all.html"));
    let lists = between(&index, "<ul class=\"all-items\">", "</ul>");
    let links = lists.flat_map(|list| between(list, "<a href=\"", "</a>"));
    let links = links.map(|link| link.split_once("\">").unwrap());
    links.map(|(page, name)| (text(name), read(directory.join(page)))).collect()
}

/// The file and first line of the definition of a page's item.
fn definition(page: &str) -> &str {
    let link = between(page, "<a class=\"src\" href=\"", "\"").next().unwrap();
    link.trim_start_matches("../").split('-').next().unwrap()
}

#[test]
fn the_public_api_is_the_one_in_the_snapshot() {
    // The facade's pages link to an item's source only if its crate was documented before.
    let doc = "doc --locked --no-deps --lib --all-features";
    cargo(&format!("{doc} --package hrx-install --package hrx-exec")).ok();
    cargo(&format!("{doc} --package hrx-runtime")).ok();
    // A re-exported item is read in its own crate, where signatures are spelt as in the source.
    let defined = [pages("hrx_install"), pages("hrx_exec")].concat();
    let mut api = String::from("// The public API of hrx-runtime. Losing a line is a break.\n");
    for (name, page) in pages("hrx") {
        let own = defined.iter().find(|(_, own)| definition(own) == definition(&page));
        api += &format!("\n// hrx::{name}\n{}\n", item(own.map_or(&page, |(_, own)| own)));
    }
    assert!(api.contains("    pub fn resolve()"), "rustdoc's pages have a new form:\n{api}");
    expect_file![repository().join("tests/adopt/api.txt")].assert_eq(&api);
}
