//! From "this bundle, vouched for by that" to a checked bundle in the cache.

mod download;
mod install;
mod locate;
mod release;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::{Error, Result};
use crate::event::{Event, Reporter};
use crate::fetch::Fetcher;
use crate::location::Location;
use crate::settings::variable;
use crate::store::{Depth, Store};
use crate::{Bundle, Digest, Pin, PublicKey, Settings, unverified};

/// Which bundle is wanted, and what vouches for it.
///
/// A digest, where one is given, decides alone. Otherwise the manifest must be signed by the key
/// given or, if none is, by a key that `hrx trust add` recorded.
///
/// ```no_run
/// let key = "RWQf6LRCGA9i53mlYecO4IzT51TGPpvWucNSCh1CBM0QTaLn73Y7GFO3".parse()?;
/// let url = "https://example.com/portable-1.0.0-x86_64-linux.json";
/// let libraries = hrx::Request::new(url)?.key(key).prepare()?.load()?;
/// # Ok::<(), hrx::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Request {
    location: Option<Location>,
    digest: Option<Digest>,
    key: Option<PublicKey>,
    /// The project's pin, whose digest and key also vouch for a manifest found elsewhere.
    project: Option<Pin>,
    /// Whether `HRX_RUNTIME_DIR` may stand in, because the caller named no bundle.
    from_env: bool,
    allow_downgrade: bool,
    settings: Option<Settings>,
    reporter: Reporter,
}

/// A request with its settings read.
struct Session<'a> {
    request: &'a Request,
    settings: Settings,
    fetcher: Fetcher,
    cache: Store,
}

impl Request {
    /// The bundle at a manifest's path or URL, in a directory, or beside an archive.
    pub fn new(location: impl AsRef<OsStr>) -> Result<Self> {
        let location = Location::parse(location)?.relative_to(Path::new(""));
        Ok(Self { location: Some(location), ..Self::default() })
    }

    /// The bundle that `pin` names.
    pub fn pinned(pin: &Pin) -> Self {
        Self {
            location: Some(pin.location.clone()),
            digest: Some(pin.digest),
            project: Some(pin.clone()),
            ..Self::default()
        }
    }

    /// The bundle that `HRX_BUNDLE_MANIFEST`, `HRX_BUNDLE_SHA256` and `HRX_BUNDLE_KEY` select.
    /// Where they select none, it is the one last prepared.
    pub fn from_env() -> Result<Self> {
        let request = variable("HRX_BUNDLE_MANIFEST")
            .map_or_else(|| Ok(Self::default()), Self::new)
            .map_err(|_| Error::InvalidLocation {
                reason: "HRX_BUNDLE_MANIFEST holds a URL that is malformed or of another scheme",
            })?;
        let digest = variable("HRX_BUNDLE_SHA256").map(|value| {
            value.parse().map_err(|_| Error::InvalidSetting {
                name: "HRX_BUNDLE_SHA256",
                value,
                expected: "the 64 hexadecimal digits that `sha256sum` prints for the manifest",
            })
        });
        let key = variable("HRX_BUNDLE_KEY").map(|key| PublicKey::from_text_or_file(&key));
        Ok(Self { digest: digest.transpose()?, key: key.transpose()?, from_env: true, ..request })
    }

    /// Accepts only the manifest with this digest, signed or not.
    #[must_use]
    pub fn sha256(mut self, digest: Digest) -> Self {
        self.digest = Some(digest);
        self
    }

    /// Accepts a signature by this key, and by no other.
    #[must_use]
    pub fn key(mut self, key: PublicKey) -> Self {
        self.key = Some(key);
        self
    }

    /// Accepts a signed manifest that is older than one seen before, or that reuses its version.
    #[must_use]
    pub fn allow_downgrade(mut self, allow: bool) -> Self {
        self.allow_downgrade = allow;
        self
    }

    /// Uses these settings in place of [`Settings::from_env`].
    #[must_use]
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = Some(settings);
        self
    }

    /// Calls `listener` with progress and remarks, from any of the threads that do the work.
    #[must_use]
    pub fn on_event(mut self, listener: impl Fn(Event<'_>) + Send + Sync + 'static) -> Self {
        self.reporter = Reporter(Arc::new(listener));
        self
    }

    /// Gives the bundle, and first installs or repairs it if need be.
    ///
    /// With a digest, an installed bundle costs no look at its location. With a key, the manifest
    /// is read again to see whether it has changed, unless that would take the network while
    /// `HRX_OFFLINE` is set.
    pub fn prepare(&self) -> Result<Bundle> {
        Ok(self.prepare_and_pin()?.0)
    }

    /// Gives the bundle if it is installed and whole. Installs nothing, and opens no socket.
    pub fn open(&self) -> Result<Bundle> {
        if self.from_env
            && let Some(directory) = unverified::directory()?
        {
            return Ok(directory);
        }
        let session = self.session()?;
        let opened = match session.open() {
            Err(error @ Error::NoBundle { .. }) => unverified::libraries_alone().ok_or(error),
            opened => opened,
        };
        if let Err(Error::NoBundle { .. } | Error::NotInstalled { .. }) = opened {
            for error in Store::all(&session.settings).filter_map(|store| store.readable().err()) {
                self.reporter.warn(error);
            }
        }
        opened
    }

    /// Opens the bundle, or prepares it if that fails and a location is known.
    #[doc(hidden)]
    pub fn resolve(&self) -> Result<Bundle> {
        match self.open() {
            Err(Error::NotInstalled { .. } | Error::Damaged { .. }) if self.location.is_some() => {
                self.prepare()
            }
            opened => opened,
        }
    }

    /// Prepares the bundle, and gives a pin for it if its location is known.
    #[doc(hidden)]
    pub fn prepare_and_pin(&self) -> Result<(Bundle, Option<Pin>)> {
        self.session()?.prepare()
    }

    /// Writes the release's files into `dir`, checked, and gives the manifest's path.
    #[doc(hidden)]
    pub fn download(&self, dir: &Path) -> Result<PathBuf> {
        self.session()?.download(dir)
    }

    /// Applies the command line: a `location` that replaces the environment's, and the project's
    /// pin, which selects the bundle where nothing else does.
    #[doc(hidden)]
    pub fn with_choice(mut self, location: Option<&OsStr>, project: Option<Pin>) -> Result<Self> {
        if let Some(location) = location {
            // A digest that came with the environment's manifest is not this one's.
            self.digest = self.digest.filter(|_| self.location.is_none());
            (self.location, self.from_env) = (Self::new(location)?.location, false);
        } else if let (None, Some(pin)) = (&self.location, &project) {
            self.location = Some(pin.location.clone());
            self.digest = self.digest.or(Some(pin.digest));
        }
        Ok(Self { project, ..self })
    }

    /// Asks for the installed bundle with this digest, whatever else was chosen.
    #[doc(hidden)]
    #[must_use]
    pub fn installed(self, digest: Digest) -> Self {
        Self { location: None, digest: Some(digest), from_env: false, ..self }
    }

    fn session(&self) -> Result<Session<'_>> {
        let settings = self.settings.clone().map_or_else(Settings::from_env, Ok)?;
        let (fetcher, cache) = (Fetcher::new(&settings, &self.reporter), Store::cache(&settings));
        Ok(Session { request: self, settings, fetcher, cache })
    }
}

impl Session<'_> {
    /// The first whole copy of `digest` in any store. If all copies are damaged, the first's error.
    fn find(&self, digest: Digest) -> Result<Option<Bundle>> {
        let depth = if self.settings.always_hash { Depth::Contents } else { Depth::Record };
        let mut failure = None;
        for store in Store::all(&self.settings) {
            match store
                .get(digest)
                .and_then(|found| found.map(|found| Bundle::installed(found, depth)).transpose())
            {
                Ok(Some(bundle)) => return Ok(Some(bundle)),
                Ok(None) => {}
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        failure.map_or(Ok(None), Err)
    }

    fn open(&self) -> Result<Bundle> {
        let cache = self.settings.cache_dir().to_owned();
        let (digest, wanted) = match (self.request.digest, &self.request.location) {
            (Some(digest), Some(location)) => (Some(digest), location.to_string()),
            (Some(digest), None) => (Some(digest), format!("the bundle {digest}")),
            (None, Some(location)) => (self.recall(location)?, location.to_string()),
            (None, None) => {
                let last = Store::all(&self.settings).find_map(|store| store.default_bundle());
                (
                    Some(last.ok_or_else(|| Error::NoBundle { cache: cache.clone() })?),
                    "the bundle last prepared".into(),
                )
            }
        };
        digest
            .map_or(Ok(None), |digest| self.find(digest))?
            .ok_or(Error::NotInstalled { wanted, cache })
    }
}
