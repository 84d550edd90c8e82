//! Reads files from paths and URLs alike. Nothing here decides what is trusted.

#[cfg(feature = "network")]
mod body;
#[cfg(feature = "network")]
mod docker;
pub(crate) mod frames;
#[cfg(feature = "network")]
pub mod http;
#[cfg(feature = "network")]
mod netrc;
#[cfg(feature = "network")]
mod network;
mod parallel;
pub(crate) mod ranges;
#[cfg(feature = "network")]
pub mod registry;
#[cfg(feature = "network")]
mod remote;
#[cfg(feature = "network")]
mod retry;
#[cfg(feature = "network")]
mod route;
mod source;
#[cfg(feature = "network")]
mod tls;

use std::io::Write;
use std::path::Path;

use source::{LocalFile, Source};

use crate::error::{Error, IoContext, Result};
use crate::event::Reporter;
use crate::location::{Location, Oci};
use crate::{Digest, Settings};

/// Opens locations. The network stack is not touched until the first URL.
pub struct Fetcher {
    offline: bool,
    pub(crate) reporter: Reporter,
    #[cfg(feature = "network")]
    network: network::Network,
}

impl Fetcher {
    /// A fetcher that follows `settings`, and tells `reporter` of waits and retries.
    pub fn new(settings: &Settings, reporter: &Reporter) -> Self {
        Self {
            offline: settings.is_offline(),
            reporter: reporter.clone(),
            #[cfg(feature = "network")]
            network: network::Network::new(settings.idle_limit, reporter),
        }
    }

    fn require_network(&self, location: String) -> Result<()> {
        if self.offline {
            Err(Error::NetworkForbidden { location })
        } else if cfg!(feature = "network") {
            Ok(())
        } else {
            Err(Error::FeatureOff { what: location, feature: "network" })
        }
    }

    fn open(&self, location: &Location) -> Result<Box<dyn Source>> {
        match location {
            Location::Path(path) => {
                log::debug!("reading {location}");
                Ok(Box::new(LocalFile::open(path)?))
            }
            remote => {
                self.require_network(remote.to_string())?;
                #[cfg(feature = "network")]
                return self.network.open(remote);
                #[cfg(not(feature = "network"))]
                unreachable!("this build has refused the network");
            }
        }
    }

    /// The `repository` of the registry at the URL `server`.
    #[cfg(feature = "network")]
    pub fn registry(
        &self,
        server: &str,
        repository: &str,
    ) -> Result<std::sync::Arc<registry::Registry>> {
        self.require_network(crate::location::redact(server))?;
        self.network.registry(server, repository)
    }

    /// The names of the files in the artifact that `oci` names, or else in its index's.
    pub(crate) fn list(&self, oci: &Oci) -> Result<Vec<String>> {
        self.require_network(Location::Oci(oci.clone()).address())?;
        #[cfg(feature = "network")]
        return self.network.list(oci);
        #[cfg(not(feature = "network"))]
        unreachable!("this build has refused the network");
    }

    /// Hands `take` the whole `what` at `location`, piece by piece, if it is within `limit` bytes.
    pub fn stream(
        &self,
        location: &Location,
        what: &'static str,
        limit: u64,
        take: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<u64> {
        drain(self.open(location)?, &location.to_string(), what, limit, take)
    }

    /// Reads a manifest or a signature, and tells a web page from either.
    pub fn read(
        &self,
        location: &Location,
        what: &'static str,
        limit: u64,
        expected: Option<Digest>,
    ) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.stream(&location.with_digest(expected), what, limit, |piece| {
            bytes.extend_from_slice(piece);
            Ok(())
        })?;
        refuse_web_page(&bytes, location, expected)?;
        Ok(bytes)
    }
}

fn drain(
    mut source: Box<dyn Source>,
    location: &str,
    what: &'static str,
    limit: u64,
    mut take: impl FnMut(&[u8]) -> Result<()>,
) -> Result<u64> {
    let (mut buffer, mut position) = (vec![0; 64 << 10], 0);
    loop {
        let read = source.read_at(position..u64::MAX, &mut buffer)?;
        position += read as u64;
        if position.max(source.size().unwrap_or(0)) > limit {
            return Err(Error::TooLarge { location: location.to_owned(), what, limit });
        }
        if read == 0 {
            return Ok(position);
        }
        take(&buffer[..read])?;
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
        reporter.warn(format_args!("{}\n  trying {next}", error.message()));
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

/// Writes the blob `digest` to `sink`, in the same way.
#[cfg(feature = "network")]
pub fn download_blob(
    registry: &std::sync::Arc<registry::Registry>,
    digest: Digest,
    limit: u64,
    sink: &mut dyn Write,
) -> Result<()> {
    let name = format!("sha256:{digest}");
    let source = network::open_blob(registry, digest, name.clone())?;
    drain(source, &name, "this download", limit, |piece| {
        sink.write_all(piece).doing("save", Path::new(&name))
    })
    .map(drop)
}
