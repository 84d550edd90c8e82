//! `THIRD-PARTY.md`: what each recipe's bundle is made of, and under which licences.

use std::fmt::Write;
use std::path::PathBuf;

use crate::recipe::format::Address;
use crate::recipe::{LICENSES, Project};

/// The notices on disk are not what the recipes give.
#[derive(Debug, thiserror::Error)]
#[error("{} does not match the recipes\nhint: run `{command}`", path.display())]
pub struct StaleNoticesError {
    /// The file.
    pub path: PathBuf,
    /// The command that writes it.
    pub command: String,
}

/// The whole page. It needs no lock and no input.
pub fn render(projects: &[Project]) -> String {
    let mut page = format!(
        "# Third-party software\n\n\
         What each bundle is built from. `hrx-bundle notices` writes this page from the recipes; do not edit it.\n\
         A bundle carries the licence texts under `{LICENSES}/`.\n"
    );
    for project in projects {
        section(project, &mut page).expect("writing to a string cannot fail");
    }
    page
}

fn section(project: &Project, page: &mut String) -> std::fmt::Result {
    let recipe = &project.recipe;
    writeln!(page, "\n## {} {}\n", text(&recipe.name), text(&recipe.version.to_string()))?;
    if let Some(description) = &recipe.description {
        writeln!(page, "{}\n", text(description))?;
    }
    writeln!(page, "| Source | Version | Licence | From |\n|---|---|---|---|")?;
    for source in &recipe.sources {
        let origin = match source.address() {
            Some(Address::Pool(path)) => format!("{}: {path}", project.image.distribution),
            Some(address) => address.to_string(),
            None => "this project".to_owned(),
        };
        let name = link(&source.name, source.homepage.as_deref());
        let version = source.version.as_deref().unwrap_or_default();
        writeln!(
            page,
            "| {name} | {} | {} | {} |",
            text(version),
            text(project.license(source)),
            text(&origin)
        )?;
    }
    for (component, patches) in project.series.iter().filter(|(_, patches)| !patches.is_empty()) {
        writeln!(page, "\nPatches to {}, in order:\n", text(component))?;
        writeln!(page, "| Patch | Purpose | Need | Upstream | Credit |\n|---|---|---|---|---|")?;
        for patch in patches {
            let credit = patch.credit.as_deref().unwrap_or("this project");
            writeln!(
                page,
                "| {} | {} | {} | {} | {} |",
                text(&patch.file),
                text(&patch.purpose),
                patch.need,
                link(&patch.upstream.to_string(), patch.link.as_deref()),
                text(credit)
            )?;
        }
    }
    Ok(())
}

/// A recipe's words as Markdown that shows just those words.
fn text(words: &str) -> String {
    words
        .chars()
        .flat_map(|c| r"\`*[]<>|&".contains(c).then_some('\\').into_iter().chain([c]))
        .collect()
}

/// `words`, leading to `url` if there is one.
fn link(words: &str, url: Option<&str>) -> String {
    let escape = |url: &str| url.replace('>', "%3E").replace('<', "%3C").replace('|', "%7C");
    url.map_or_else(|| text(words), |url| format!("[{}](<{}>)", text(words), escape(url)))
}
