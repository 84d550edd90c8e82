//! Writes `hrx.toml`, and keeps all of it that does not change, comments included.

use std::fs;
use std::path::{Path, PathBuf};

use hrx::{Pin, Settings};
use hrx_install::error::IoContext;
use hrx_install::files;
use hrx_install::location::Location;
use hrx_install::lock::LockFile;
use hrx_install::manifest::parse_file_name;
use hrx_install::pin::file::{FORMAT, read_text};
use hrx_install::pin::{PinExt, Pinned};
use hrx_install::store::Store;
use hrx_tools::terminal;
use toml_edit::{ArrayOfTables, DocumentMut, Item, Key, Table, Value};

const HEAD: &str = "# The bundles that this project uses. `hrx prepare` installs them.\n";

#[derive(Debug, thiserror::Error)]
pub enum PinError {
    #[error(transparent)]
    Runtime(#[from] hrx::Error),
    #[error("a pin cannot hold {}, which is not UTF-8\nhint: move the release to another path", .0.display())]
    NotText(PathBuf),
}

/// Adds `pinned` to the pin at `path`, or changes the entry that has its name.
pub fn save(path: &Path, pinned: &Pinned) -> Result<(), PinError> {
    let doing = format!("writing {}", path.display());
    let _turn =
        LockFile::acquire(&path.with_added_extension("lock"), &doing, &terminal::reporter())?;
    let (old, text) = match path.exists() {
        true => (Pin::read(path)?, read_text(path)?),
        false => ("".parse()?, String::new()),
    };
    let parsed = hrx_install::text::plain(&text).parse::<DocumentMut>();
    let mut document = parsed
        .map_err(|error| std::io::Error::other(error.message().to_owned()))
        .doing("read", path)?;
    if let ([only], true) = (old.bundles(), document.contains_key("sha256")) {
        migrate(&mut document, only)?;
    } else if document.is_empty() {
        let comments = text.trim_end();
        document = format!(
            "{}format = {FORMAT}\n",
            if comments.is_empty() {
                HEAD.into()
            } else {
                format!("{}\n", document.to_string().trim_end())
            }
        )
        .parse()
        .expect("comments and one key are valid");
    }
    set(&mut document, "format", Some(FORMAT as i64));

    let item = document.entry("bundle").or_insert(ArrayOfTables::new().into());
    // An inline list is written out as tables.
    *item = std::mem::take(item).into_array_of_tables().unwrap_or_default().into();
    let bundles = item.as_array_of_tables_mut().expect("it has just been made one");
    let place = bundles
        .iter()
        .position(|entry| entry.get("name").and_then(Item::as_str) == pinned.name.as_deref());
    if place.is_none() {
        bundles.push(Table::new());
    }
    let entry = bundles.get_mut(place.unwrap_or(bundles.len() - 1)).expect("it is there");
    // A location that stays keeps its spelling.
    let stays = old.bundles().iter().any(|old| {
        (&old.name, &old.location, old.channel.is_some())
            == (&pinned.name, &pinned.location, pinned.channel.is_some())
    });
    set(entry, "name", pinned.name.as_deref());
    set(entry, "version", pinned.version.as_deref());
    if !stays {
        let (new, old) = match pinned.channel {
            Some(_) => ("index", "manifest"),
            None => ("manifest", "index"),
        };
        // The comments above and after the old line go with the new one.
        if let Some((key, item)) = entry.remove_entry(old) {
            entry.insert_formatted(&Key::new(new).with_leaf_decor(key.leaf_decor().clone()), item);
        }
        set(entry, new, Some(address(&pinned.location, path)?));
    }
    set(entry, "channel", pinned.channel.as_deref());
    set(entry, "key", pinned.key.as_ref().map(ToString::to_string));
    set(entry, "signed-by", pinned.signed_by.as_deref());
    set(entry, "key-list", pinned.key_list.map(u64::cast_signed));
    let digests = entry
        .entry("sha256")
        .or_insert_with(dotted_table)
        .as_table_like_mut()
        .expect("the pin was read");
    let gone: Vec<String> = digests.iter().map(|(platform, _)| platform.to_owned()).collect();
    for platform in gone.iter().filter(|platform| !pinned.digests.contains_key(*platform)) {
        digests.remove(platform);
    }
    for (platform, digest) in &pinned.digests {
        replace(digests.entry(platform).or_insert(Item::None), digest.to_string().into());
    }

    let written = document.to_string();
    let written = if text.contains("\r\n") { written.replace('\n', "\r\n") } else { written };
    if written != text {
        files::replace(path, written.as_bytes())?;
    }
    Store::cache(&Settings::from_env()?).remember_pin(path, Pin::read(path)?.digests());
    Ok(())
}

/// Turns the keys of a format 1 pin, which holds `only`, into the first `[[bundle]]`.
fn migrate(document: &mut DocumentMut, only: &Pinned) -> hrx::Result<()> {
    let (file, digest) = (only.location.file_name(), only.digest().unwrap_or_default());
    let installed = Store::all(&Settings::from_env()?).find_map(|store| store.get(digest).ok()?);
    let (name, platform) = match (&installed, parse_file_name(&file)) {
        (Some(bundle), _) => (bundle.manifest.name.as_str(), bundle.manifest.platform.clone()),
        (None, Some((name, _, platform))) => (name, platform.to_owned()),
        (None, None) => ("unnamed", hrx_install::manifest::host_platform()),
    };
    let mut entry = Table::new();
    for key in ["name", "version", "manifest", "key", "sha256"] {
        match document.remove_entry(key) {
            Some((key, mut item)) if key.get() == "sha256" => {
                let mut digests = dotted_table();
                let own = Key::new(&platform).with_leaf_decor(key.leaf_decor().clone());
                digests
                    .as_table_mut()
                    .expect("it is a table")
                    .insert_formatted(&own, std::mem::take(&mut item));
                entry.insert("sha256", digests);
            }
            Some((key, item)) => drop(entry.insert_formatted(&key, item)),
            None if key == "name" => drop(entry.insert(key, name.into())),
            None => {}
        }
    }
    document.insert("bundle", ArrayOfTables::from_iter([entry]).into());
    Ok(())
}

fn dotted_table() -> Item {
    let mut table = Table::new();
    table.set_dotted(true);
    table.into()
}

/// Sets or removes one key.
fn set(table: &mut Table, key: &str, value: Option<impl Into<Value>>) {
    match value {
        Some(value) => replace(table.entry(key).or_insert(Item::None), value.into()),
        None => drop(table.remove(key)),
    }
}

/// Changes a value, and keeps the comment after it.
fn replace(item: &mut Item, mut new: Value) {
    if let Some(old) = item.as_value() {
        *new.decor_mut() = old.decor().clone();
    }
    *item = new.into();
}

/// How the pin at `pin` spells `location`: with no login or query, and a path from the pin's
/// directory if it lies inside that.
fn address(location: &Location, pin: &Path) -> Result<String, PinError> {
    let Location::Path(file) = location else {
        return Ok(location.address());
    };
    let real_parent = |file: &Path| {
        let file = files::absolute(file);
        let dir = file.parent().unwrap_or(&file);
        fs::canonicalize(dir).unwrap_or_else(|_| dir.to_owned())
    };
    let file = real_parent(file).join(file.file_name().unwrap_or_default());
    let short = file.strip_prefix(real_parent(pin)).unwrap_or(&file);
    short.to_str().map(str::to_owned).ok_or_else(|| PinError::NotText(file.clone()))
}
