//! Reads tar files, in any of the formats that GNU tar reads.

use std::cell::Cell;
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::detect::decompress;
use super::sparse::Sparse;
use super::{Destination, Total, check_name, in_member, resolve};
use crate::disk::files;

/// The most that the headers of one member may take. The tar crate reads a long name or an extended
/// header into memory, whatever size it claims.
const MAX_HEADER_BYTES: u64 = 4 << 20;

/// A reader that fails once it has given as many bytes as its budget had.
pub(super) struct Budgeted<'a, R>(R, &'a Cell<u64>);

impl<R: Read> Read for Budgeted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Self(reader, budget) = self;
        let count = reader.read(buffer)?;
        let left = budget.get().checked_sub(count as u64).ok_or_else(|| {
            io::Error::other("a member's name and headers pass the limit of 4 MiB")
        })?;
        budget.set(left);
        Ok(count)
    }
}

type Entry<'a, 'b> = tar::Entry<'a, Budgeted<'b, Box<dyn Read + 'b>>>;

/// Drops the volume label that GNU tar may put first. Its size is blank, which the tar crate refuses.
fn without_label<'a>(mut tar: Box<dyn Read + 'a>) -> io::Result<Box<dyn Read + 'a>> {
    const TYPE_FLAG: usize = 156;
    let mut first = Vec::new();
    tar.by_ref().take(512).read_to_end(&mut first)?;
    if first.get(TYPE_FLAG) == Some(&b'V') {
        first.clear();
    }
    Ok(Box::new(io::Cursor::new(first).chain(tar)))
}

/// Calls `visit` with each member and its path, within the limits on size.
pub(super) fn for_each_member(
    archive: impl Read,
    mut visit: impl FnMut(&Path, &mut Entry<'_, '_>, Option<Sparse>) -> io::Result<()>,
) -> io::Result<()> {
    let (budget, mut total) = (Cell::new(MAX_HEADER_BYTES), Total::default());
    let mut archive = tar::Archive::new(Budgeted(without_label(decompress(archive)?)?, &budget));
    for entry in archive.entries()? {
        let mut entry = entry?;
        // A global header is no file.
        let is_member = !matches!(entry.header().entry_type().as_byte(), b'g' | b'x');
        let mut sparse = if is_member { Sparse::of(&mut entry)? } else { None };
        total.add(sparse.as_ref().map_or(0, |sparse| sparse.size).max(entry.size()))?;
        budget.set(u64::MAX);
        if is_member {
            let real_name = sparse.as_mut().and_then(|sparse| sparse.name.take());
            let path = real_name.map_or_else(|| entry.path().map(PathBuf::from), Ok)?;
            check_name(&path)?;
            visit(&path, &mut entry, sparse).map_err(in_member(&path))?;
        }
        io::copy(&mut entry, &mut io::sink())?;
        budget.set(MAX_HEADER_BYTES);
    }
    // The compressor's checksum comes after the tar's end.
    match io::copy(&mut archive.into_inner().0.take(1 << 30), &mut io::sink()) {
        Err(error) => match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            // Padding after the last stream.
            Some(bzip2::Error::DataMagic) => Ok(()),
            _ => Err(error),
        },
        Ok(_) => Ok(()),
    }
}

impl Destination {
    /// Unpacks a tar file.
    pub fn tar(&self, archive: impl Read) -> io::Result<()> {
        for_each_member(archive, |path, entry, sparse| self.member(path, entry, sparse))
    }

    fn member(&self, path: &Path, entry: &mut Entry, sparse: Option<Sparse>) -> io::Result<()> {
        let target = entry.link_name()?.unwrap_or_default().into_owned();
        match entry.header().entry_type().as_byte() {
            // D is a directory in an incremental archive.
            b'5' | b'D' => self.directory(path).map(drop),
            b'2' => self.link(path, &target),
            b'1' => self.hard_link(path, &target),
            b'3' | b'4' | b'6' => {
                log::debug!("passing over {}, a device or a pipe", path.display());
                Ok(())
            }
            b'M' => Err(io::Error::other("it goes on from another volume")),
            b'X' => {
                Err(io::Error::other("it is a Solaris extended header, which is not supported"))
            }
            // The oldest archives mark a directory only by a slash.
            _ if entry.path_bytes().ends_with(b"/") => self.directory(path).map(drop),
            // As POSIX asks, a member of an unknown kind is an ordinary file.
            kind => self.create(path, entry.header().mode()? & 0o100 != 0, |file| match sparse {
                Some(sparse) => sparse.expand(entry, file),
                None if kind == b'S' => copy_with_holes(entry, file),
                None => super::copy(entry, file),
            }),
        }
    }

    fn hard_link(&self, path: &Path, target: &Path) -> io::Result<()> {
        // The target may be a symbolic link, which is linked to and not followed.
        let place = |path: &Path| {
            let place = resolve(&self.root, files::parent(path)).ok()?.join(path.file_name()?);
            place.symlink_metadata().is_ok().then_some(place)
        };
        match place(target) {
            None => Err(io::Error::other("it is a hard link to a file that the archive lacks")),
            // A file that was named twice is stored as a link to itself.
            same if same == place(path) => Ok(()),
            Some(target) => fs::hard_link(target, self.vacate(path)?),
        }
    }
}

/// Copies, but leaves a hole for each stretch of zeros.
fn copy_with_holes(content: &mut impl Read, file: &mut File) -> io::Result<()> {
    static ZEROS: [u8; 1 << 16] = [0; 1 << 16];
    let mut buffer = vec![0; ZEROS.len()];
    loop {
        match content.read(&mut buffer)? {
            0 => return file.stream_position().and_then(|end| file.set_len(end)),
            count if buffer[..count] == ZEROS[..count] => file.seek_relative(count as i64)?,
            count => file.write_all(&buffer[..count])?,
        }
    }
}
