//! Changes a `series.toml`, and leaves the rest of it as it was written.

use std::fs;
use std::path::{Path, PathBuf};

use hrx_install::error::IoContext;
use hrx_install::text;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};

use crate::disk::files;

const SERIES: &str = "series.toml";

/// A series that is written in a way that cannot be changed.
#[derive(Debug, thiserror::Error)]
#[error("cannot change the series: {} {reason}\nhint: mend that, or move the patch and its entry by hand", path.display())]
pub struct Unchangeable {
    path: PathBuf,
    reason: String,
}

impl crate::error::UserError for Unchangeable {}

fn refuse(path: &Path, reason: impl Into<String>) -> Unchangeable {
    Unchangeable { path: path.into(), reason: reason.into() }
}

/// A series with its comments and line ends.
pub struct SeriesFile {
    /// Its content.
    pub document: DocumentMut,
    path: PathBuf,
    has_crlf: bool,
}

impl SeriesFile {
    /// Reads the series in `directory`.
    pub fn read(directory: &Path) -> crate::Result<Self> {
        let path = directory.join(SERIES);
        let text = text::decode(&fs::read(&path).doing("read", &path)?);
        let text = text.ok_or_else(|| refuse(&path, "is not UTF-8"))?;
        let document =
            text.replace("\r\n", "\n").parse().map_err(|_| refuse(&path, "is not TOML"))?;
        Ok(Self { document, path, has_crlf: text.contains("\r\n") })
    }

    /// The entries, and the position of that for `file`.
    fn find(&mut self, file: &str) -> Result<(&mut ArrayOfTables, usize), Unchangeable> {
        let is_it =
            |entry: &Table| entry.get("file").and_then(Item::as_str).map(str::trim) == Some(file);
        let entries = self.document.get_mut("patch").and_then(Item::as_array_of_tables_mut);
        let place = entries.as_ref().and_then(|entries| entries.iter().position(is_it));
        entries.zip(place).ok_or_else(|| {
            refuse(&self.path, format!("does not list {file} under a [[patch]] heading"))
        })
    }

    /// The entry for `file`.
    pub fn entry(&mut self, file: &str) -> Result<&Table, Unchangeable> {
        self.find(file).map(|(entries, place)| entries.get(place).expect("it was just found"))
    }

    /// Saves it.
    pub fn write(&self) -> hrx_install::Result<()> {
        let text = self.document.to_string();
        files::write(
            &self.path,
            if self.has_crlf { text.replace('\n', "\r\n") } else { text }.as_bytes(),
        )
    }
}

/// Moves `file` and its entry from the series in `directory` to `retired/`, and adds the reason.
pub fn retire(directory: &Path, file: &str, reason: &str) -> crate::Result<()> {
    let (retired, mut active) = (directory.join("retired"), SeriesFile::read(directory)?);
    let path = retired.join(SERIES);
    let mut gone = match path.exists() {
        true => SeriesFile::read(&retired)?,
        false => {
            let document = Table::from_iter([("schema", value(1))]).into();
            SeriesFile { document, path, has_crlf: active.has_crlf }
        }
    };
    let mut entry = active.entry(file)?.clone();
    let (entries, place) = active.find(file)?;
    entries.remove(place);
    // A comment goes with the entry only if no blank line parts them.
    let above = comments_above(&entry);
    let (others, own) = above.split_at(format!("\n{above}").rfind("\n\n").unwrap_or(0));
    entry.decor_mut().set_prefix(own);
    match entries.get_mut(place) {
        Some(next) => {
            let above = format!("{others}{}", comments_above(next));
            next.decor_mut().set_prefix(above);
        }
        None => {
            let end =
                format!("{others}{}", active.document.trailing().as_str().unwrap_or_default());
            active.document.set_trailing(end);
        }
    }
    entry.set_position(None);
    entry.insert("reason", value(reason));
    // A patch that is read from a source archive has no file here.
    let is_local = !entry.contains_key("from");
    let list = gone
        .document
        .entry("patch")
        .or_insert(ArrayOfTables::new().into())
        .as_array_of_tables_mut();
    list.ok_or_else(|| refuse(&gone.path, "has no [[patch]] headings to add to"))?.push(entry);

    // The copy comes first and the removal last, so that a crash loses nothing.
    let (old, new) = (directory.join(file), retired.join(file));
    if is_local {
        let content = fs::read(&old).doing("read", &old)?;
        if fs::read(&new).is_ok_and(|other| other != content) {
            return Err(refuse(&new, "holds another patch").into());
        }
        files::write(&new, &content)?;
    }
    gone.write()?;
    active.write()?;
    if is_local {
        files::remove(&old)?;
    }
    Ok(())
}

fn comments_above(entry: &Table) -> String {
    entry.decor().prefix().and_then(|text| text.as_str()).unwrap_or_default().to_owned()
}
