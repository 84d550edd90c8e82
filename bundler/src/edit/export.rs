//! Writes a work tree's commits back as a component's series.

use std::collections::BTreeSet;
use std::path::Path;

use hrx_install::Digest;
use hrx_install::error::IoContext;
use hrx_tools::terminal;
use toml_edit::{ArrayOfTables, Item, Table, value};

use super::git::Git;
use super::{COMPONENT_SETTING, EditError, SOURCE_SETTING, TRAILER, UPSTREAM};
use crate::disk::cache::Cache;
use crate::disk::files;
use crate::inputs::sources;
use crate::recipe::Locked;
use crate::recipe::diff::Diff;
use crate::recipe::format::{Component, Patch};
use crate::recipe::series_file::{self, SeriesFile};

/// One commit, as an entry of the series.
struct Entry<'a> {
    /// The entry that it was made from.
    old: Option<&'a Patch>,
    subject: String,
    file: String,
    /// The patch, unless the old one still makes this very change.
    text: Option<Vec<u8>>,
}

/// Rewrites the series from the commits in `work`. Nothing is written unless all can be exported.
pub fn export(
    locked: &Locked,
    cache: &Cache,
    component: &Component,
    work: &Path,
) -> crate::Result<()> {
    let project = &locked.project;
    let written = component.patches.as_ref().filter(|_| project.is_editable());
    let written = written.ok_or_else(|| EditError::NoSeries(component.name.to_string()))?;
    let directory = files::parent(&project.path).join(written);
    let git = Git { root: work.canonicalize().doing("find", work)?, index: None };
    check(&git, locked, component)?;
    let entries = entries(&git, locked, cache, component)?;

    let old = project.patches(&component.name);
    let kept: BTreeSet<_> = entries.iter().filter_map(|entry| Some(&entry.old?.file)).collect();
    for Patch { file, .. } in old.iter().filter(|patch| !kept.contains(&patch.file)) {
        let reason =
            "It had no commit when the series was exported: it was dropped, or upstream has it.";
        series_file::retire(&directory, file, reason)?;
        terminal::note(format_args!("Moved {file} to {}", directory.join("retired").display()));
    }
    let mut series = SeriesFile::read(&directory)?;
    let mut tables = ArrayOfTables::new();
    for Entry { old, subject, file, text } in entries {
        let mut table = match old {
            Some(old) => series.entry(&old.file)?.clone(),
            None => Table::from_iter([
                ("file", value(&file)),
                ("purpose", value(subject)),
                ("need", value("required")),
                ("upstream", value("not-submitted")),
            ]),
        };
        if let Some(text) = text {
            // Someone else's patch becomes a file of the series, and keeps its credit.
            if table.remove("from").is_some() {
                table["file"] = value(&file);
            }
            if let Some(digest) = table.get_mut("sha256") {
                *digest = value(Digest::of(&text).to_string());
            }
            files::write(&directory.join(&file), &text)?;
            terminal::out(directory.join(&file).display());
        }
        table.set_position(None);
        tables.push(table);
    }
    series.document["patch"] = Item::ArrayOfTables(tables);
    Ok(series.write()?)
}

fn not_ready(git: &Git, problem: impl Into<String>, hint: &'static str) -> crate::Error {
    EditError::NotReady { directory: git.root.clone(), problem: problem.into(), hint }.into()
}

/// Refuses a work tree whose commits are not all of the user's work on this component's source.
fn check(git: &Git, locked: &Locked, component: &Component) -> crate::Result<()> {
    let setting = |name| git.run(&["config", "--default=", name]);
    let digest = locked.source_digest(&component.source).to_string();
    let (problem, hint) = if setting(COMPONENT_SETTING)? != *component.name {
        ("`edit` did not make it for this component", "make one with --out")
    } else if setting(SOURCE_SETTING)? != digest {
        ("the recipe's source has changed since it was made", "make a new one with --out")
    } else if git.is_rebasing() {
        ("a rebase is under way", "finish it with `git rebase --continue`")
    } else if !git.run(&["status", "--porcelain"])?.is_empty() {
        (
            "it has changes or files that are not committed",
            "commit or remove what `git status` lists",
        )
    } else if !git.run(&["rev-list", "--merges", "HEAD"])?.is_empty()
        || !git.run(&["rev-list", &format!("HEAD..{UPSTREAM}")])?.is_empty()
    {
        ("its commits are not one line on top of the tag `upstream`", "run `git rebase upstream`")
    } else {
        let ignored =
            git.run(&["ls-files", "--others", "--ignored", "--exclude-standard", "--directory"])?;
        if !ignored.is_empty() {
            let names =
                hrx_tools::words::some_of(&Vec::from_iter(ignored.lines().map(str::to_owned)));
            hrx_tools::terminal::warn(format_args!(
                "git ignores {names}, so the series lacks that\nhint: if it belongs there, commit it with `git add --force`, and export again"
            ));
        }
        return Ok(());
    };
    Err(not_ready(git, problem, hint))
}

fn entries<'a>(
    git: &Git,
    locked: &'a Locked,
    cache: &Cache,
    component: &Component,
) -> crate::Result<Vec<Entry<'a>>> {
    let scratch = cache.scratch()?;
    let index = std::path::absolute(scratch.path().join("index")).doing("find", scratch.path())?;
    let trial = Git { root: git.root.clone(), index: Some(index) };
    let mut unused: Vec<_> = locked.project.patches(&component.name).iter().collect();
    let mut names: BTreeSet<_> = unused.iter().map(|patch| patch.file.to_string()).collect();
    let mut entries = Vec::new();
    for commit in git.run(&["rev-list", "--reverse", &format!("{UPSTREAM}..HEAD")])?.lines() {
        let parent = format!("{commit}^");
        let diff = git.bytes(&["diff-tree", "--patch", "--no-renames", &parent, commit])?;
        let subject = git.run(&["log", "-1", "--format=%s", commit])?;
        let message = git.run(&["log", "-1", "--format=%B", commit])?;
        if diff.is_empty() {
            continue;
        } else if let Some(omission) = Diff::parse(&diff).omissions.first() {
            let problem = format!("the commit {subject:?} is more than text: {}", omission.text);
            return Err(not_ready(
                git,
                problem,
                "bring a binary file in as a seed of the component",
            ));
        }
        // A commit that an earlier export added to the series has no trailer.
        let named = message.lines().find_map(|line| line.strip_prefix(TRAILER));
        let found = (unused.iter().position(|patch| Some(&*patch.file) == named))
            .or_else(|| unused.iter().position(|patch| *patch.purpose == subject));
        let old = found.map(|at| unused.remove(at));
        let mut preamble = format!("{message}\n\n").into_bytes();
        let mut is_same = false;
        if let Some(old) = old {
            let text = sources::patch(locked, cache, component, old)?;
            trial.run(&["read-tree", &parent])?;
            is_same = trial.apply(&text, &["--cached"])?.is_ok()
                && trial.run(&["write-tree"])?
                    == git.run(&["rev-parse", &format!("{commit}^{{tree}}")])?;
            preamble = Diff::parse(&text).preamble.to_vec();
            // A mail's summary of the old diff would now be wrong.
            if let Some(at) = memchr::memmem::rfind(&preamble, b"\n---\n ") {
                preamble.truncate(at + "\n---\n".len());
            }
        }
        let file = match old {
            Some(old) if is_same || old.from.is_none() => old.file.to_string(),
            _ => new_name(entries.len() + 1, &subject, &mut names),
        };
        entries.push(Entry {
            old,
            subject,
            file,
            text: (!is_same).then(|| [preamble, diff].concat()),
        });
    }
    Ok(entries)
}

/// A file name such as `git format-patch` would choose, which is not yet `taken`.
fn new_name(mut number: usize, subject: &str, taken: &mut BTreeSet<String>) -> String {
    let words = subject.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let stem = words.take(8).collect::<Vec<_>>().join("-").to_lowercase();
    loop {
        let name = format!("{number:04}-{stem:.60}.patch");
        if taken.insert(name.clone()) {
            return name;
        }
        number += 1;
    }
}
