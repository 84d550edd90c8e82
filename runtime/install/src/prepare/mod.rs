//! From "this bundle, vouched for by that" to a checked bundle in the cache.

mod catalog;
mod download;
mod install;
mod locate;
mod obtain;
mod open;
mod release;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use catalog::Offer;

use crate::error::{Error, Result};
use crate::event::{Event, Reporter};
use crate::fetch::Fetcher;
use crate::index::{Publishers, STABLE};
use crate::location::Location;
use crate::manifest::{Version, host_platform};
use crate::pin::Pinned;
use crate::settings::variable;
use crate::store::Store;
use crate::trust::TrustStore;
use crate::{Bundle, Digest, Pin, PublicKey, Settings, unverified};

/// Which bundle is wanted, and what vouches for it.
///
/// A digest or a key that is given is always checked, and if both are given, both are. With
/// neither, a key that `hrx trust add` recorded must have signed the manifest or its index.
///
/// ```no_run
/// # use hrx_install as hrx;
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
    channel: Option<String>,
    version: Option<Version>,
    /// The project's pin, whose digests and keys also vouch for a manifest found elsewhere.
    project: Option<Pin>,
    /// The project's bundle that was chosen.
    chosen: Option<Pinned>,
    /// Whether the environment may put local builds in the bundle's place, because the program
    /// has named no bundle, digest or key of its own.
    from_env: bool,
    /// Whether a pinned bundle's index is read even if the bundle is installed.
    refresh: bool,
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
    reporter: &'a Reporter,
    trust: TrustStore,
    publishers: Publishers,
}

impl Bundle {
    /// The bundle that the environment selects, or else the one last prepared.
    ///
    /// A bundle that `HRX_BUNDLE_MANIFEST` names is installed first if it is missing. The working
    /// directory is never searched: an application embeds its [`Pin`].
    pub fn resolve() -> Result<Self> {
        Request::from_env()?.resolve()
    }
}

impl Request {
    /// The bundle at the path or URL of a manifest or an index, in a directory or a registry, or
    /// beside an archive.
    pub fn new(location: impl AsRef<OsStr>) -> Result<Self> {
        let location = Location::parse(location)?.relative_to(Path::new(""));
        Ok(Self { location: Some(location), ..Self::default() })
    }

    /// The bundle that `pin` names; of several, its first.
    pub fn pinned(pin: &Pin) -> Self {
        Self::default().choose(pin.clone(), pin.bundles.first().cloned())
    }

    fn choose(self, project: Pin, chosen: Option<Pinned>) -> Self {
        // An empty pin still chooses, so that the bundle last prepared never stands in for it.
        let location = chosen
            .as_ref()
            .map_or(Location::Path(PathBuf::new()), |pinned| pinned.location.clone());
        let digest = self.digest.or(chosen.as_ref().and_then(Pinned::digest));
        let channel = chosen.as_ref().and_then(|pinned| pinned.channel.clone());
        Self { location: Some(location), digest, channel, project: Some(project), chosen, ..self }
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

    /// Accepts only the manifest with this digest. Unless a key is given too, it need not be signed.
    #[must_use]
    pub fn sha256(mut self, digest: Digest) -> Self {
        (self.digest, self.from_env) = (Some(digest), false);
        self
    }

    /// Accepts only what this key has signed, itself or through the release keys that it lists.
    #[must_use]
    pub fn key(mut self, key: PublicKey) -> Self {
        (self.key, self.from_env) = (Some(key), false);
        self
    }

    /// Follows this channel of an index, in place of `stable`.
    #[must_use]
    pub fn channel(mut self, name: impl Into<String>) -> Self {
        self.channel = Some(name.into());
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
    /// or index is read again to see whether it has changed, unless that would take the network while
    /// `HRX_OFFLINE` is set.
    pub fn prepare(&self) -> Result<Bundle> {
        Ok(self.prepare_and_pin()?.0)
    }

    /// Gives the bundle if it is installed and whole. Installs nothing, and opens no socket.
    pub fn open(&self) -> Result<Bundle> {
        if self.from_env
            && let Some((manifest, directory)) = unverified::directory()?
        {
            log::debug!("using {}, which {} names", directory.path.display(), directory.variable);
            if self.key.is_some() || self.digest.is_some() {
                self.reporter.warn(format_args!(
                    "no key or digest can vouch for {}, which {} names",
                    directory.path.display(),
                    directory.variable
                ));
            }
            return Ok(Bundle::unverified(manifest, directory.path.clone(), Some(directory))
                .with_overrides());
        }
        let session = self.session()?;
        let opened = match session.open() {
            Err(error @ Error::NoBundle { .. }) if self.from_env => {
                Bundle::of_overrides().ok_or(error)
            }
            opened => opened.map(|bundle| session.hand_out(bundle)),
        };
        if let Err(Error::NoBundle { .. } | Error::NotInstalled { .. }) = opened {
            for error in Store::all(&session.settings).filter_map(|store| store.readable().err()) {
                self.reporter.warn(error);
            }
        }
        opened
    }

    /// Fails if the pin that was to choose has nothing for this platform.
    fn check_pinned(&self) -> Result<()> {
        match (&self.project, &self.chosen) {
            (Some(pin), None) if self.location == Some(Location::Path(PathBuf::new())) => {
                Err(pin.lacks("a bundle".into()))
            }
            (Some(pin), Some(Pinned { name, .. })) if self.digest.is_none() => Err(pin
                .lacks(format!("{} for {}", name.as_deref().unwrap_or_default(), host_platform()))),
            _ => Ok(()),
        }
    }

    fn session(&self) -> Result<Session<'_>> {
        let settings = self.settings.clone().map_or_else(Settings::from_env, Ok)?;
        Ok(Session {
            request: self,
            fetcher: Fetcher::new(&settings, &self.reporter),
            cache: Store::cache(&settings),
            reporter: &self.reporter,
            trust: TrustStore::new(&settings, &self.reporter),
            publishers: Publishers::new(&settings),
            settings,
        })
    }
}

/// What the commands ask of a [`Request`]. It is no part of the stable API.
pub trait RequestExt: Sized {
    /// Opens the bundle, or prepares it if that fails and a location is known.
    fn resolve(&self) -> Result<Bundle>;

    /// Prepares the bundle, and gives its entry for a pin if its location is known.
    fn prepare_and_pin(&self) -> Result<(Bundle, Option<Pinned>)>;

    /// Writes the release's files, or an index and what it names, into `dir`. Gives the path of the
    /// manifest or the index.
    fn download(&self, dir: &Path) -> Result<PathBuf>;

    /// What the chosen bundle's channel is at now. With `record` off, nothing is written.
    fn offer(&self, record: bool) -> Result<Offer>;

    /// Applies the command line: a `location` that replaces the environment's, and the project's
    /// pin, whose first bundle is selected where nothing else is.
    fn with_choice(self, location: Option<&OsStr>, project: Option<Pin>) -> Result<Self>;

    /// Asks for the installed bundle with this digest, whatever location was chosen.
    fn installed(self, digest: Digest) -> Result<Self>;

    /// Asks for this version of an index, whatever its channels are at.
    #[must_use]
    fn version(self, version: Version) -> Self;

    /// Asks an index for a channel or a version, and not for what the pin holds.
    #[must_use]
    fn unpinned(self) -> Self;

    /// Reads a pinned bundle's index even if the bundle is installed, to learn of a withdrawal.
    #[must_use]
    fn refresh(self) -> Self;

    /// Drops the location that the environment gives, and the digest that came with it.
    #[must_use]
    fn ignoring_env(self) -> Self;
}

impl RequestExt for Request {
    fn resolve(&self) -> Result<Bundle> {
        match self.open() {
            Err(Error::NotInstalled { .. } | Error::Damaged { .. } | Error::NotSigned { .. })
                if self.location.is_some() =>
            {
                self.prepare()
            }
            opened => opened,
        }
    }

    fn prepare_and_pin(&self) -> Result<(Bundle, Option<Pinned>)> {
        let session = self.session()?;
        let (bundle, pinned) = session.prepare()?;
        Ok((session.hand_out(bundle), pinned))
    }

    fn download(&self, dir: &Path) -> Result<PathBuf> {
        self.session()?.download(dir)
    }

    fn offer(&self, record: bool) -> Result<Offer> {
        // A key in the trust store must not take a pin over from its own key.
        let key = self.key.clone().or_else(|| self.chosen.as_ref()?.key.clone());
        Self { key, ..self.clone() }.session()?.offer(record)
    }

    fn with_choice(mut self, location: Option<&OsStr>, project: Option<Pin>) -> Result<Self> {
        if let Some(location) = location {
            // A digest that came with the environment's manifest is not this one's.
            self.digest = self.digest.filter(|_| self.location.is_none());
            (self.location, self.from_env) = (Self::new(location)?.location, false);
        } else if let (None, Some(pin)) = (&self.location, &project)
            && let Some(first) = pin.bundles.first()
        {
            return Ok(self.choose(pin.clone(), Some(first.clone())));
        }
        Ok(Self { project, ..self })
    }

    fn installed(self, digest: Digest) -> Result<Self> {
        let request = self.ignoring_env();
        match request.digest.filter(|given| *given != digest) {
            Some(given) => Err(Error::InvalidSetting {
                name: "HRX_BUNDLE_SHA256",
                value: given.to_string(),
                expected: "the digest of the bundle that is named, or nothing",
            }),
            None => Ok(Self { digest: Some(digest), chosen: None, ..request }),
        }
    }

    fn version(self, version: Version) -> Self {
        Self { version: Some(version), ..self }
    }

    fn unpinned(self) -> Self {
        Self { digest: self.digest.filter(|_| self.chosen.is_none()), chosen: None, ..self }
    }

    fn refresh(self) -> Self {
        Self { refresh: true, ..self }
    }

    fn ignoring_env(self) -> Self {
        let digest = self.digest.filter(|_| self.location.is_none());
        Self { location: None, digest, from_env: false, ..self }
    }
}

impl Session<'_> {
    fn location(&self) -> Result<&Location> {
        self.request.location.as_ref().ok_or(Error::InvalidLocation { reason: "none was given" })
    }

    /// The channel that was asked for, or else the one that the project follows in this index.
    fn channel(&self) -> &str {
        let is_given = |Pinned { location, .. }: &&Pinned| {
            let given = self.request.location.as_ref();
            given.is_some_and(|given| {
                [given, &given.join(&location.file_name())].contains(&location)
            })
        };
        let pinned = || self.pins().iter().find(is_given)?.channel.as_deref();
        self.request.channel.as_deref().or_else(pinned).unwrap_or(STABLE)
    }

    /// The bundles of the project's pin.
    fn pins(&self) -> &[Pinned] {
        self.request.project.as_ref().map_or(&[], |pin| &pin.bundles)
    }

    /// The last steps before the caller gets `bundle`.
    fn hand_out(&self, bundle: Bundle) -> Bundle {
        if let Some(Pin { file: Some((path, digests)), .. }) = &self.request.project
            && self.cache.root().is_dir()
        {
            self.cache.remember_pin(path, digests.iter().copied());
        }
        if self.request.from_env { bundle.with_overrides() } else { bundle }
    }
}
