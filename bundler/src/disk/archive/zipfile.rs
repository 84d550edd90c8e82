//! Reads zip files, as `unzip` does.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;

use super::{Destination, MAX_NAME_BYTES, Total, check_name, in_member};

impl Destination {
    /// Unpacks a zip file.
    pub fn zip(&self, archive: &Path) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(BufReader::new(File::open(archive)?))?;
        let mut total = Total::default();
        (0..archive.len()).try_for_each(|index| total.add(archive.by_index_raw(index)?.size()))?;
        for index in 0..archive.len() {
            let mut member = archive.by_index(index)?;
            // Many programs write UTF-8 without saying so, and some on Windows write backslashes.
            let name = match str::from_utf8(member.name_raw()) {
                Ok(name) => name.to_owned(),
                Err(_) => member.name()?.into_owned(),
            };
            let name = if name.contains('/') { name } else { name.replace('\\', "/") };
            let (path, mode, size) =
                (Path::new(&name), member.unix_mode().unwrap_or(0), member.size());
            check_name(path)?;
            let mut unpack = || {
                if name.ends_with('/') {
                    return self.directory(path).map(drop);
                } else if FileType::from_raw_mode(mode) == FileType::Symlink {
                    let mut target = Vec::new();
                    member.by_ref().take(MAX_NAME_BYTES as u64 + 1).read_to_end(&mut target)?;
                    return self.link(path, &PathBuf::from(OsString::from_vec(target)));
                }
                // The checksum is compared at the end, which takes one read beyond the size.
                let mut content = member.by_ref().take(size + 1);
                self.file(path, mode & 0o100 != 0, &mut content)?;
                match content.limit() {
                    1 => Ok(()),
                    _ => Err(io::Error::other("it does not have the size that it states")),
                }
            };
            unpack().map_err(in_member(path))?;
        }
        Ok(())
    }
}
