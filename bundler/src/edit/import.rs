//! Lays a component out as a git work tree, with each patch as a commit.
//!
//! Each patch is first committed on top of the files that it expects. Those commits are then rebased
//! onto the real source, so that conflicts, `--continue` and `--skip` are all git's own.

use std::fs;
use std::path::Path;

use hrx_install::error::IoContext;
use hrx_install::text::shell_word;
use hrx_tools::terminal;

use super::git::{Git, has_crlf_headers, without_cr};
use super::{COMPONENT_SETTING, EditError, SOURCE_SETTING, TRAILER, UPSTREAM, preimage};
use crate::disk::cache::Cache;
use crate::disk::files;
use crate::inputs::sources;
use crate::recipe::Locked;
use crate::recipe::format::{Component, Patch};

/// The source's own `.gitattributes` must not change its bytes or hide its changes.
const ATTRIBUTES: &str = "* -text -ident -filter -working-tree-encoding !eol !diff !merge\n";

/// Makes the work tree `out`. At a conflict it is left in the middle of a rebase.
pub fn lay_out(
    locked: &Locked,
    cache: &Cache,
    component: &Component,
    out: &Path,
) -> crate::Result<()> {
    if fs::read_dir(out).map_or(out.exists(), |mut entries| entries.next().is_some()) {
        return Err(EditError::Occupied(out.into()).into());
    }
    let (project, patches) = (&locked.project, locked.project.patches(&component.name));
    let names = patches.iter().filter_map(|patch| patch.from.as_ref()).chain([&component.source]);
    let wanted: Vec<_> = names.map(|name| locked.source_digest(name)).collect();
    locked.fetch(&cache.store, |it| wanted.contains(&it.sha256) && !cache.store.has(it.sha256))?;

    let absolute = std::path::absolute(out).doing("find", out)?;
    let scratch = files::temporary_dir(files::parent(&absolute), ".partial-")?;
    let mut git = Git { root: scratch.path().join("source"), index: None };
    commit_source(&git, locked, cache, component)?;
    let mut todo = String::new();
    for patch in patches {
        let commit = commit_patch(&git, patch, &sources::patch(locked, cache, component, patch)?)?;
        todo += &format!("pick {commit} {}\n", patch.purpose);
    }
    fs::rename(&git.root, out).doing("create", out)?;
    git.root = absolute;
    if patches.is_empty() {
        return Ok(());
    }

    files::write(&git.root.join(".git/hrx-todo"), todo.as_bytes())?;
    let editor = "sequence.editor=mv .git/hrx-todo";
    match git.run(&["-c", editor, "rebase", "--interactive", "--empty=drop", UPSTREAM]) {
        Err(_) if git.is_rebasing() => {
            let message = git.run(&["log", "-1", "--format=%B", "REBASE_HEAD"])?;
            let name = message.lines().find_map(|line| line.strip_prefix(TRAILER));
            let (command, directory) = (project.command("edit"), shell_word(out.display()));
            return Err(EditError::Conflict {
                patch: name.unwrap_or("a patch").to_owned(),
                files: git.run(&["diff", "--name-only", "--diff-filter=U"])?.replace('\n', ", "),
                directory: out.into(),
                export: format!("{command} {} --export {directory}", component.name),
            }
            .into());
        }
        result => result?,
    };
    let messages = git.run(&["log", "--format=%B"])?;
    for Patch { file, .. } in patches {
        if !messages.lines().any(|line| line.strip_prefix(TRAILER) == Some(file)) {
            terminal::note(format_args!("{file} is already in the source, so it has no commit"));
        }
    }
    Ok(())
}

fn commit_source(
    git: &Git,
    locked: &Locked,
    cache: &Cache,
    component: &Component,
) -> crate::Result<()> {
    let source = locked.project.source(&component.source);
    sources::unpack(locked, cache, source, &git.root)?;
    // A repository that came in the archive would bring its own hooks and settings.
    let mut entries = walkdir::WalkDir::new(&git.root).into_iter();
    while let Some(entry) = entries.next() {
        let entry = entry.doing("list", &git.root)?;
        if entry.file_name().eq_ignore_ascii_case(".git") {
            if entry.file_type().is_dir() {
                entries.skip_current_dir();
            }
            files::remove(entry.path())?;
        }
    }
    git.run(&["init", "--quiet", "--template=", "--initial-branch=series"])?;
    files::write(&git.root.join(".git/info/attributes"), ATTRIBUTES.as_bytes())?;
    git.run(&["config", SOURCE_SETTING, &locked.source_digest(&source.name).to_string()])?;
    git.run(&["config", COMPONENT_SETTING, &component.name])?;
    let version = source.version.as_deref().unwrap_or_default();
    let commit = git.commit(&format!("Import {} {version}", source.name))?;
    git.run(&["update-ref", UPSTREAM, &commit])?;
    Ok(())
}

fn commit_patch(git: &Git, patch: &Patch, text: &[u8]) -> crate::Result<String> {
    if let Err(complaint) = git.apply(text, &["--index"])? {
        log::debug!("git said: {complaint}");
        terminal::note(format_args!(
            "{} does not apply exactly, so it is merged: check the result",
            patch.file
        ));
        let text = if has_crlf_headers(text) { &without_cr(text) } else { text };
        preimage::write(&git.root, text)?;
        git.commit(&format!("What {} expects", patch.file))?;
        // A hunk that once ended its file may now lie in the middle.
        git.apply(text, &["--index", "--unidiff-zero"])?
            .map_err(|output| EditError::Unreadable { patch: patch.file.to_string(), output })?;
    }
    Ok(git.commit(&format!("{}\n\n{TRAILER}{}", patch.purpose, patch.file))?)
}
