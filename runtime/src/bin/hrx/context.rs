//! Which bundle a command works on.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use hrx::{Bundle, Digest, Pin, Request, Settings};
use hrx_install::pin::PinExt;
use hrx_install::pin::file::find_pin;
use hrx_install::prepare::RequestExt;
use hrx_install::settings::variable;
use hrx_install::store::Store;
use hrx_tools::terminal;

/// The fewest digits of a digest that `--bundle` takes.
const SHORTEST_PREFIX: usize = 8;

pub struct Context {
    choice: Option<OsString>,
    pin_path: OnceCell<Option<PathBuf>>,
}

impl Context {
    pub fn new(choice: Option<OsString>) -> Self {
        Self { choice, pin_path: OnceCell::new() }
    }

    /// The bundle to compile with. It is installed first if it is missing and its location is known.
    pub fn bundle(&self) -> hrx::Result<Bundle> {
        self.bundle_with("compiler")
    }

    /// The selected bundle. If the user has named none, one that lacks a library with this `role`
    /// gives way to a later one in the pin, or to the one last prepared that has it.
    pub fn bundle_with(&self, role: &str) -> hrx::Result<Bundle> {
        let mut first = None;
        for request in self.requests(None)? {
            let bundle = request.resolve();
            match &bundle {
                Ok(found) if found.abi(role).is_none() && !self.is_named() => {}
                Err(hrx::Error::NoBundle { .. }) => {}
                _ => return bundle,
            }
            first = first.or(Some(bundle));
        }
        match Store::all(&Settings::from_env()?).find_map(|store| store.last_with_role(role)) {
            Some(digest) => {
                log::debug!("using {digest:.12}, the bundle last prepared that has a {role}");
                self.request(None)?.installed(digest)?.open()
            }
            None => first.expect("there is always a request"),
        }
    }

    /// Whether the flag or the environment names the bundle.
    fn is_named(&self) -> bool {
        let variables = ["HRX_BUNDLE_MANIFEST", "HRX_BUNDLE_SHA256", "HRX_RUNTIME_DIR"];
        self.choice.is_some() || variables.iter().any(|name| variable(name).is_some())
    }

    /// A request for each bundle of the pin, or else for the one bundle that is selected.
    pub fn requests(&self, location: Option<&OsStr>) -> hrx::Result<Vec<Request>> {
        let is_named = location.is_some() || self.is_named();
        match if is_named { None } else { self.pin()? } {
            Some(pin) if pin.bundles().len() > 1 => pin
                .bundles()
                .iter()
                .map(|pinned| base()?.with_choice(None, Some(pin.only(pinned))))
                .collect(),
            _ => Ok(vec![self.request(location)?]),
        }
    }

    /// The nearest `hrx.toml` that may be trusted.
    pub fn pin_path(&self) -> Option<&Path> {
        let find = || {
            find_pin(&std::env::current_dir().ok()?, |path, owner| {
                terminal::warn(format_args!(
                    "passing over {}: it belongs to user {owner}, who is neither you nor root",
                    path.display()
                ));
            })
        };
        self.pin_path.get_or_init(find).as_deref()
    }

    /// Tells `gc` about the project's pin, and gives it.
    pub fn pin(&self) -> hrx::Result<Option<Pin>> {
        let Some(path) = self.pin_path() else {
            return Ok(None);
        };
        let (pin, cache) = (Pin::read(path)?, Store::cache(&Settings::from_env()?));
        if cache.root().is_dir() {
            cache.remember_pin(path, pin.digests());
        }
        Ok(Some(pin))
    }

    /// The request for `location`, or else for what the flag, the environment or the pin selects.
    pub fn request(&self, location: Option<&OsStr>) -> hrx::Result<Request> {
        let (request, choice) = (base()?, location.or(self.choice.as_deref()));
        // A broken pin stands in the way only where it is the one to choose.
        let pin = match self.pin() {
            Err(error) if choice.is_some() || variable("HRX_BUNDLE_MANIFEST").is_some() => {
                terminal::warn(error);
                None
            }
            pin => pin?,
        };
        if let Some(name) = choice
            .filter(|choice| !Path::new(choice).is_file())
            .and_then(OsStr::to_str)
            .map(str::trim)
        {
            // As an argument, a directory comes before a pinned bundle of the same name.
            if let Some(Ok(pin)) = pin.as_ref().map(|pin| pin.bundle(name))
                && !location.is_some_and(|path| Path::new(path).exists())
            {
                log::debug!("{name} is the name of a pinned bundle");
                return request.ignoring_env().with_choice(None, Some(pin));
            } else if location.is_none() {
                if let Some(digest) = installed(name)? {
                    return request.installed(digest);
                } else if !name.contains(['/', ':'])
                    && !name.ends_with(".json")
                    && !Path::new(name).exists()
                {
                    terminal::warn(format_args!(
                        "no bundle in `hrx list` is called {name}, so that is taken as a path"
                    ));
                }
            }
        }
        request.with_choice(choice, pin)
    }
}

/// The request that the environment makes.
pub fn base() -> hrx::Result<Request> {
    Ok(Request::from_env()?.on_event(terminal::listener()))
}

/// The bundles in `store` that a `NAME`, a `NAME@VERSION` or the start of a digest means.
pub fn matching(store: &Store, name: &str) -> Vec<Digest> {
    let prefix = name.to_ascii_lowercase();
    let matches = |digest: &Digest| {
        name.len() >= SHORTEST_PREFIX
            && digest.to_string().starts_with(prefix.trim_start_matches("sha256:"))
            || store.get(*digest).ok().flatten().is_some_and(|bundle| {
                let manifest = &bundle.manifest;
                name == manifest.name || name == format!("{}@{}", manifest.name, manifest.version)
            })
    };
    store.digests().into_iter().filter(matches).collect()
}

/// The installed bundle that `name` means. Of several versions it is the one last prepared, so that
/// a rollback holds, or else the highest that is no pre-release.
fn installed(name: &str) -> hrx::Result<Option<Digest>> {
    if let Ok(digest) = name.parse() {
        return Ok(Some(digest));
    } else if name.contains('/') {
        return Ok(None);
    }
    let stores: Vec<Store> = Store::all(&Settings::from_env()?).collect();
    let last = stores.iter().find_map(|store| store.last_named(name));
    let bundles = stores.iter().flat_map(|store| {
        matching(store, name).into_iter().filter_map(|digest| store.get(digest).ok().flatten())
    });
    let best = bundles.max_by_key(|bundle| {
        let version = bundle.manifest.version.clone();
        (
            Some(bundle.digest) == last,
            version.pre.is_empty(),
            version,
            std::cmp::Reverse(bundle.idle()),
        )
    });
    Ok(best.map(|bundle| bundle.digest))
}
