//! The manual's pages, parsed.

use std::fs;
use std::path::PathBuf;

use hrx_test_support::repository;
use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};

#[derive(Default)]
pub struct Page {
    pub path: PathBuf,
    /// Each code block's info string and text.
    pub blocks: Vec<(String, String)>,
    pub links: Vec<String>,
    /// The anchors that GitHub gives its headings.
    pub anchors: Vec<String>,
}

impl Page {
    pub fn all() -> Vec<Self> {
        let docs =
            fs::read_dir(repository().join("docs")).unwrap().map(|file| file.unwrap().path());
        let pages = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
        pages
            .chain(["README.md", "THIRD-PARTY.md"].map(|name| repository().join(name)))
            .map(Self::read)
            .collect()
    }

    pub fn read(path: PathBuf) -> Self {
        let text = fs::read_to_string(&path).unwrap();
        let mut page = Self { path, ..Self::default() };
        let mut events = Parser::new_ext(&text, Options::ENABLE_TABLES);
        while let Some(event) = events.next() {
            let Event::Start(tag) = event else { continue };
            let end = Event::End(tag.to_end());
            let mut inside = || -> String {
                let events = events.by_ref().take_while(|event| *event != end);
                let text = |event| match event {
                    Event::Text(text) | Event::Code(text) => Some(text.into_string()),
                    _ => None,
                };
                events.filter_map(text).collect()
            };
            match &tag {
                Tag::CodeBlock(CodeBlockKind::Fenced(info)) => {
                    page.blocks.push((info.to_string(), inside()))
                }
                Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } => {
                    page.links.push(dest_url.to_string())
                }
                Tag::Heading { .. } => {
                    let mut anchor = inside().to_lowercase().replace(' ', "-");
                    anchor.retain(|c| c.is_alphanumeric() || "-_".contains(c));
                    page.anchors.push(anchor);
                }
                _ => {}
            }
        }
        page
    }

    pub fn name(&self) -> &str {
        self.path.file_name().unwrap().to_str().unwrap()
    }

    /// Its `sh` blocks as one script, less those marked `sh no_run` and those that run these tests.
    pub fn script(&self) -> String {
        let runs = |(info, text): &&(String, String)| info == "sh" && !text.starts_with("ci/");
        self.blocks.iter().filter(runs).map(|(_, text)| text.as_str()).collect()
    }
}
