//! Reads files from paths and URLs alike. Nothing here decides what is trusted.

#[cfg(feature = "network")]
mod body;
pub(crate) mod frames;
#[cfg(feature = "network")]
mod http;
#[cfg(feature = "network")]
mod netrc;
#[cfg(feature = "network")]
mod remote;
#[cfg(feature = "network")]
mod route;

use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, IoContext, Result};
use crate::event::Reporter;
use crate::location::Location;
use crate::{Digest, Settings, files};

/// A file that is read forwards, with jumps.
pub(crate) trait Source: Send {
    /// Reads from the start of `wanted` into `buffer`, and gives zero at the file's end.
    ///
    /// The rest of `wanted` will be asked for next, and may be requested with it.
    fn read_at(&mut self, wanted: Range<u64>, buffer: &mut [u8]) -> Result<usize>;

    /// The file's length, once that is known.
    fn size(&self) -> Option<u64>;
}

struct LocalFile {
    path: PathBuf,
    file: File,
    position: u64,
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

/// Opens locations. The network stack is not touched until the first URL.
pub(crate) struct Fetcher {
    offline: bool,
    #[cfg(feature = "network")]
    http: std::sync::Arc<http::Http>,
}

impl Fetcher {
    #[cfg_attr(not(feature = "network"), expect(unused_variables))]
    pub(crate) fn new(settings: &Settings, reporter: &Reporter) -> Self {
        Self {
            offline: settings.is_offline(),
            #[cfg(feature = "network")]
            http: http::Http::new(settings.idle_limit, reporter.clone()).into(),
        }
    }

    pub(crate) fn open(&self, location: &Location) -> Result<Box<dyn Source>> {
        match location {
            // Opening one would wait for a writer, for ever.
            Location::Path(path)
                if path.metadata().is_ok_and(|meta| meta.file_type().is_fifo()) =>
            {
                Err(std::io::Error::other("it is a pipe, not a file")).doing("read", path)
            }
            Location::Path(path) => match File::open(path) {
                Err(error) if files::is_absent(&error) => {
                    Err(Error::NotFound { location: location.to_string() })
                }
                file => Ok(Box::new(LocalFile {
                    file: file.doing("read", path)?,
                    path: path.clone(),
                    position: 0,
                })),
            },
            Location::Url(_) if self.offline => {
                Err(Error::NetworkForbidden { location: location.to_string() })
            }
            #[cfg(feature = "network")]
            Location::Url(url) => {
                Ok(Box::new(remote::RemoteFile::new(self.http.clone(), url.clone())))
            }
            #[cfg(not(feature = "network"))]
            Location::Url(_) => {
                Err(Error::FeatureOff { what: location.to_string(), feature: "network" })
            }
        }
    }

    /// Hands `take` the whole `what` at `location`, piece by piece, if it is within `limit` bytes.
    pub(crate) fn stream(
        &self,
        location: &Location,
        what: &'static str,
        limit: u64,
        mut take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<u64> {
        let mut source = self.open(location)?;
        let (mut buffer, mut position) = (vec![0; 64 << 10], 0);
        loop {
            let read = source.read_at(position..u64::MAX, &mut buffer)?;
            position += read as u64;
            if position.max(source.size().unwrap_or(0)) > limit {
                return Err(Error::TooLarge { location: location.to_string(), what, limit });
            }
            if read == 0 {
                return Ok(position);
            }
            take(&buffer[..read])?;
        }
    }

    /// Reads a manifest or a signature, and tells a web page from either.
    pub(crate) fn read(
        &self,
        location: &Location,
        what: &'static str,
        limit: u64,
        expected: Option<Digest>,
    ) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let streamed = self.stream(location, what, limit, |piece| {
            bytes.extend_from_slice(piece);
            Ok(())
        });
        streamed?;
        refuse_web_page(&bytes, location, expected)?;
        Ok(bytes)
    }
}

/// Tries `attempt` on each of `locations`, until one works.
pub(crate) fn first_that_works<T>(
    locations: &[Location],
    reporter: &Reporter,
    mut attempt: impl FnMut(&Location) -> Result<T>,
) -> Result<T> {
    let mut failures = Vec::new();
    for (index, location) in locations.iter().enumerate() {
        match attempt(location) {
            Ok(found) => return Ok(found),
            Err(error) => {
                announce_next(reporter, &error, locations.get(index + 1));
                failures.push(error);
            }
        }
    }
    Err(Error::from_attempts(failures))
}

fn announce_next(reporter: &Reporter, error: &Error, next: Option<&Location>) {
    if let Some(next) = next {
        reporter.warn(format_args!("{}\n  trying {next}", error.summary()));
    }
}

/// No file of a release starts with `<`, and a sign-in or error page does.
pub(crate) fn refuse_web_page(
    bytes: &[u8],
    location: &Location,
    expected: Option<Digest>,
) -> Result<()> {
    match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start() {
        [b'<', ..] => Err(Error::WebPage {
            location: location.to_string(),
            expected,
            actual: Digest::of(bytes),
        }),
        _ => Ok(()),
    }
}

/// Writes the file at `url` to `sink` and gives its length, which may not pass `limit`.
///
/// Proxies, logins, retries, resuming and `HRX_OFFLINE` work as they do for bundles.
pub fn download(url: &str, limit: u64, sink: &mut dyn Write) -> Result<u64> {
    let location = Location::parse(url)?;
    let fetcher = Fetcher::new(&Settings::from_env()?, &Reporter::default());
    let name = location.file_name();
    fetcher.stream(&location, "this download", limit, |piece| {
        sink.write_all(piece).doing("save", Path::new(&name))
    })
}
