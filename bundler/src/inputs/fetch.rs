//! Fills the input store.

use std::sync::{Mutex, OnceLock};
use std::thread;

use hrx_install::Digest;
use hrx_tools::terminal;
use indicatif::ProgressBar;

use super::error::{Attempts, Failure, InputError};
use super::mirrors::{self, Mirror, MirrorKind};
use super::{Input, Origin, cargo, store, without_login};
use crate::disk::store::Store;
use crate::recipe::format::{Address, Image};

const PARALLEL_DOWNLOADS: usize = 6;
/// The most that is read of an input whose size is not pinned.
const MAX_SIZE: u64 = 16 << 30;

/// Downloads into a store.
pub struct Fetcher<'a> {
    store: &'a Store,
    image: &'a Image,
    snapshot: &'a str,
    mirrors: OnceLock<Vec<Mirror>>,
}

impl<'a> Fetcher<'a> {
    /// Pool paths will be sought in `image`'s distribution, at last as it stood at `snapshot`.
    pub fn new(store: &'a Store, image: &'a Image, snapshot: &'a str) -> Self {
        Self { store, image, snapshot, mirrors: OnceLock::new() }
    }

    /// Downloads `inputs`, several at a time, and stops at the first that cannot be had.
    pub fn fetch_all(&self, mut inputs: Vec<&Input>) -> crate::Result<()> {
        let Some(first) = inputs.first() else { return Ok(()) };
        if hrx_install::Settings::from_env()?.is_offline() {
            let store = self.store.root().to_owned();
            return Err(InputError::Offline {
                name: first.name.clone(),
                store,
                because: "HRX_OFFLINE is set",
            }
            .into());
        }
        // The largest go first, so that none is left running alone at the end.
        inputs.sort_by_key(|input| input.size.unwrap_or(MAX_SIZE));
        let known: u64 = inputs.iter().filter_map(|input| input.size).sum();
        terminal::note(format!("Fetching {}", hrx_tools::words::count(inputs.len(), "input")));
        let progress =
            if known > 0 { terminal::bar("Fetching", known) } else { ProgressBar::hidden() };
        let (queue, failure) = (Mutex::new(inputs), OnceLock::new());
        let next = || queue.lock().ok()?.pop().filter(|_| failure.get().is_none());
        thread::scope(|scope| {
            for _ in 0..PARALLEL_DOWNLOADS {
                scope.spawn(|| {
                    while let Some(input) = next() {
                        // Locks pin no size for sources, so the bar cannot count them.
                        let own = input.size.is_none().then(|| terminal::spinner(&input.name));
                        let progress = own.as_ref().unwrap_or(&progress);
                        if let Err(error) = self.fetch(
                            &input.name,
                            &input.origin,
                            Some(input.sha256),
                            input.size,
                            progress,
                        ) {
                            let _ = failure.set(error);
                        }
                    }
                });
            }
        });
        progress.finish_and_clear();
        failure.into_inner().map_or(Ok(()), |error| Err(error.into()))
    }

    /// Downloads a source whose digest is not known yet, and returns it.
    pub fn fetch_unpinned(&self, name: &str, address: &Address) -> Result<Digest, InputError> {
        let spinner = terminal::spinner(format!("Fetching {name}"));
        let digest =
            self.fetch(name, &Origin::Address(address.clone()), None, None, &ProgressBar::hidden());
        spinner.finish_and_clear();
        digest
    }

    fn fetch(
        &self,
        name: &str,
        origin: &Origin,
        expected: Option<Digest>,
        size: Option<u64>,
        progress: &ProgressBar,
    ) -> Result<Digest, InputError> {
        let limit = size.unwrap_or(MAX_SIZE);
        let mut attempts = Attempts::default();
        let mut attempt =
            |place: String, fill: &dyn Fn(&mut dyn std::io::Write) -> Result<(), Failure>| {
                store::add(self.store, expected, progress, fill)
                    .inspect_err(|failure| {
                        log::debug!("cannot fetch {name} from {place}: {}", failure.message())
                    })
                    .map_err(|failure| attempts.0.push((place, failure)))
                    .ok()
            };
        let found = match origin {
            Origin::Address(Address::Url(url)) => attempt(without_login(url), &|out| {
                hrx_install::fetch::download(url, limit, out)?;
                Ok(())
            }),
            Origin::Address(Address::Crate(name)) => {
                attempt("cargo's registry".into(), &|out| cargo::download(name, out))
            }
            Origin::Address(Address::Pool(path)) => self.mirrors()?.iter().find_map(|mirror| {
                attempt(mirror.to_string(), &|out| mirror.download(path, limit, out))
            }),
            Origin::Layer(image, layer) => {
                let reference = image.reference();
                attempt(without_login(&reference.server()), &|out| {
                    reference.download(*layer, limit, out)
                })
            }
        };
        found.ok_or_else(|| InputError::Unavailable { name: name.to_owned(), attempts })
    }

    fn mirrors(&self) -> Result<&[Mirror], InputError> {
        let distribution = &self.image.distribution;
        let mirrors = self.mirrors.get_or_init(|| {
            let mirrors = mirrors::mirrors(self.image, self.snapshot);
            if mirrors.first().is_some_and(|first| first.kind == MirrorKind::Snapshot) {
                terminal::note(format!(
                    "apt's settings and the image name no mirror of {distribution}, so its snapshot service is used, which can be slow. \
                     HRX_APT_MIRROR names a mirror to try first."
                ));
            }
            mirrors
        });
        if mirrors.is_empty() {
            return Err(InputError::NoMirror { distribution: distribution.to_string() });
        }
        Ok(mirrors)
    }
}
