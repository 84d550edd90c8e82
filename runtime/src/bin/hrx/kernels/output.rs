//! Writing a command's files, so that a failure leaves all of them as they were.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use hrx_install::error::IoContext;
use hrx_install::files::temporary;
use rustix::fs::Access;

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Write(#[from] hrx::Error),
    #[error("{} is named for two outputs\nhint: give each a file of its own", .0.display())]
    Twice(PathBuf),
    #[error("{} is {what}\nhint: name another file", path.display())]
    Occupied { path: PathBuf, what: &'static str },
}

enum Place {
    /// Standard output or error. It may be a file, which must be added to and not replaced.
    Standard(File),
    /// A pipe or a device.
    Special,
    /// An ordinary file, by a path with no links.
    File(PathBuf),
}

/// `stream`, if that is what `path` names.
fn named(path: &Path, stream: impl AsFd) -> Option<File> {
    let file = File::from(stream.as_fd().try_clone_to_owned().ok()?);
    let (open, found) = (file.metadata().ok()?, fs::metadata(path).ok()?);
    ((open.dev(), open.ino()) == (found.dev(), found.ino())).then_some(file)
}

pub fn is_stdout(path: &Path) -> bool {
    named(path, io::stdout()).is_some()
}

fn place(path: &Path) -> Result<Place, Failure> {
    if let Some(stream) = named(path, io::stdout()).or_else(|| named(path, io::stderr())) {
        return Ok(Place::Standard(stream));
    }
    let occupied = |what| Err(Failure::Occupied { path: path.into(), what });
    let real = match fs::metadata(path) {
        Ok(old) if old.is_dir() => return occupied("a directory"),
        Ok(old) if !old.is_file() => return Ok(Place::Special),
        Ok(old) if old.permissions().readonly() => return occupied("read-only"),
        Ok(_) => fs::canonicalize(path),
        Err(error) => match path.file_name() {
            Some(name) if !path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                fs::canonicalize(path.with_file_name(".")).map(|directory| directory.join(name))
            }
            _ => Err(error),
        },
    };
    let real = real.doing("write", path)?;
    let allowed = rustix::fs::access(real.with_file_name("."), Access::WRITE_OK);
    allowed.map_err(io::Error::from).doing("write", path)?;
    Ok(Place::File(real))
}

fn places<'a>(paths: impl Iterator<Item = &'a Path>) -> Result<Vec<Place>, Failure> {
    let mut places = Vec::new();
    for path in paths {
        let place = place(path)?;
        if places
            .iter()
            .any(|other| matches!((other, &place), (Place::File(a), Place::File(b)) if a == b))
        {
            return Err(Failure::Twice(path.into()));
        }
        places.push(place);
    }
    Ok(places)
}

/// Refuses now, before long work, what [`write_all`] would refuse after it.
pub fn check<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Result<(), Failure> {
    places(paths.into_iter()).map(drop)
}

/// Writes each file beside its place, and replaces none until all have been written.
pub fn write_all(files: &[(&Path, impl AsRef<[u8]>)]) -> Result<(), Failure> {
    let places = places(files.iter().map(|(path, _)| *path))?;
    let mut drafts = Vec::new();
    for ((path, bytes), place) in files.iter().zip(&places) {
        let bytes = bytes.as_ref();
        match place {
            Place::Standard(stream) => (&*stream).write_all(bytes).doing("write", path)?,
            Place::Special => fs::write(path, bytes).doing("write", path)?,
            Place::File(real) => {
                let draft = temporary(real.parent().unwrap_or(real)).doing("write", path)?;
                let mut file = draft.as_file();
                if let Ok(old) = fs::metadata(real) {
                    // Some filesystems have no modes, and work all the same.
                    _ = file.set_permissions(old.permissions());
                }
                file.write_all(bytes).and_then(|()| file.sync_all()).doing("write", path)?;
                drafts.push((draft, real));
            }
        }
    }
    for (draft, real) in drafts {
        draft.persist(real).doing("write", real)?;
    }
    Ok(())
}

/// A value as the text of a JSON file.
pub fn json(value: &impl serde::Serialize) -> Vec<u8> {
    let json = serde_json::to_string_pretty(value).expect("reports have strings for keys");
    format!("{json}\n").into()
}
