//! Moves a dropped patch out of its series, into `retired/`.

use std::fs;
use std::path::Path;

use hrx::internal::{IoContext, text};
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};

use super::QualifyError;
use crate::files;

const SERIES: &str = "series.toml";

/// Moves `file` and its entry from the series in `directory` to `retired/`, and adds the reason.
/// The rest of the series stays as it was written.
pub fn retire(directory: &Path, file: &str, reason: &str) -> crate::Result<()> {
    let refuse = |path: &Path, reason| QualifyError::Retire {
        patch: file.into(),
        path: path.into(),
        reason,
    };
    let read = |path: &Path| -> crate::Result<(DocumentMut, bool)> {
        let text = text::decode(&fs::read(path).doing("read", path)?);
        let text = text.ok_or_else(|| refuse(path, "is not UTF-8"))?;
        let document =
            text.replace("\r\n", "\n").parse().map_err(|_| refuse(path, "is not TOML"))?;
        Ok((document, text.contains("\r\n")))
    };
    let retired = directory.join("retired");
    let (active_path, retired_path) = (directory.join(SERIES), retired.join(SERIES));
    let (mut active, has_crlf) = read(&active_path)?;
    let (mut gone, gone_has_crlf) = match retired_path.exists() {
        true => read(&retired_path)?,
        false => (Table::from_iter([("schema", value(1))]).into(), has_crlf),
    };

    let not_tables = "does not list it under a [[patch]] heading";
    let entries = active.get_mut("patch").and_then(Item::as_array_of_tables_mut);
    let entries = entries.ok_or_else(|| refuse(&active_path, not_tables))?;
    let is_it =
        |entry: &Table| entry.get("file").and_then(Item::as_str).map(str::trim) == Some(file);
    let place = entries.iter().position(is_it).ok_or_else(|| refuse(&active_path, not_tables))?;
    let mut entry = entries.get(place).cloned().expect("it was just found");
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
            let end = format!("{others}{}", active.trailing().as_str().unwrap_or_default());
            active.set_trailing(end);
        }
    }
    entry.set_position(None);
    entry.insert("reason", value(reason));
    // A patch that is read from a source archive has no file here.
    let is_local = !entry.contains_key("from");
    let list = gone.entry("patch").or_insert(ArrayOfTables::new().into()).as_array_of_tables_mut();
    list.ok_or_else(|| refuse(&retired_path, "has no [[patch]] headings to add to"))?.push(entry);

    // The copy comes first and the removal last, so that a crash loses nothing.
    let (old, new) = (directory.join(file), retired.join(file));
    if is_local {
        let content = fs::read(&old).doing("read", &old)?;
        if fs::read(&new).is_ok_and(|other| other != content) {
            return Err(refuse(&new, "holds another patch").into());
        }
        files::write(&new, &content)?;
    }
    write(&retired_path, &gone, gone_has_crlf)?;
    write(&active_path, &active, has_crlf)?;
    if is_local {
        files::remove(&old)?;
    }
    Ok(())
}

fn comments_above(entry: &Table) -> String {
    entry.decor().prefix().and_then(|text| text.as_str()).unwrap_or_default().to_owned()
}

fn write(path: &Path, series: &DocumentMut, has_crlf: bool) -> hrx::Result<()> {
    let text = series.to_string();
    files::write(path, if has_crlf { text.replace('\n', "\r\n") } else { text }.as_bytes())
}
