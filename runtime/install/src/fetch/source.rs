//! A file that is read forwards, with jumps.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, IoContext, Result};
use crate::files;

pub(crate) trait Source: Send {
    /// Reads from the start of `wanted` into `buffer`, and gives zero at the file's end.
    ///
    /// The rest of `wanted` will be asked for next, and may be requested with it.
    fn read_at(&mut self, wanted: Range<u64>, buffer: &mut [u8]) -> Result<usize>;

    /// The file's length, once that is known.
    fn size(&self) -> Option<u64>;

    /// Another connection to the same file, once a server has shown that it serves ranges. It
    /// makes no remarks and no second attempts.
    fn connect_again(&self) -> Option<Box<dyn Source>> {
        None
    }

    /// Reads the file from its first byte from now on, and says whether that is a change.
    fn stop_using_ranges(&mut self) -> bool {
        false
    }
}

pub(super) struct LocalFile {
    path: PathBuf,
    file: File,
    position: u64,
}

impl LocalFile {
    pub(super) fn open(path: &Path) -> Result<Self> {
        // Opening one would wait for a writer, for ever.
        if path.metadata().is_ok_and(|meta| meta.file_type().is_fifo()) {
            return Err(io::Error::other("it is a pipe, not a file")).doing("read", path);
        }
        match File::open(path) {
            Err(error) if files::is_absent(&error) => {
                Err(Error::NotFound { location: path.display().to_string() })
            }
            file => {
                Ok(Self { file: file.doing("read", path)?, path: path.to_owned(), position: 0 })
            }
        }
    }
}

impl Source for LocalFile {
    fn read_at(&mut self, wanted: Range<u64>, buffer: &mut [u8]) -> Result<usize> {
        if self.position != wanted.start {
            self.position =
                self.file.seek(SeekFrom::Start(wanted.start)).doing("read", &self.path)?;
        }
        let read = self.file.read(buffer).doing("read", &self.path)?;
        self.position += read as u64;
        Ok(read)
    }

    fn size(&self) -> Option<u64> {
        self.file.metadata().ok().filter(|meta| meta.is_file()).map(|meta| meta.len())
    }
}
