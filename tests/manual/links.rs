//! Links between the pages.

use hrx_test_support::repository;

use crate::page::Page;

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.links.iter().filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { page.path.clone() } else { page.path.with_file_name(file) };
            if !target.exists()
                || !(anchor.is_empty()
                    || Page::read(target).anchors.iter().any(|known| known == anchor))
            {
                broken.push(format!("{}: {link}", page.name()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}

#[test]
fn the_readme_lists_every_page() {
    let links = Page::read(repository().join("README.md")).links;
    let pages =
        Page::all().into_iter().filter(|page| page.path.parent().unwrap().ends_with("docs"));
    let unlisted: Vec<String> = pages
        .map(|page| format!("docs/{}", page.name()))
        .filter(|page| !links.contains(page))
        .collect();
    assert_eq!(unlisted, [""; 0]);
}
