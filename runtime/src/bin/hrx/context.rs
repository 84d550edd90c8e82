//! Which bundle a command works on.

use std::cell::OnceCell;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use hrx::internal::{Store, find_pin, terminal};
use hrx::{Bundle, Digest, Pin, Request, Settings};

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

    /// The selected bundle, which is installed first if it is missing and its location is known.
    pub fn bundle(&self) -> hrx::Result<Bundle> {
        self.request(None)?.resolve()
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
            cache.remember_pin(path, pin.digest());
        }
        Ok(Some(pin))
    }

    /// The request for `location`, or else for what the flag, the environment or the pin selects.
    pub fn request(&self, location: Option<&OsStr>) -> hrx::Result<Request> {
        let request = Request::from_env()?.on_event(terminal::listener());
        let choice = location.or(self.choice.as_deref());
        if location.is_none()
            && let Some(name) =
                choice.filter(|choice| !Path::new(choice).is_file()).and_then(OsStr::to_str)
        {
            if let Some(digest) = installed(name.trim())? {
                return Ok(request.installed(digest));
            } else if !name.contains(['/', ':'])
                && !name.ends_with(".json")
                && !Path::new(name).exists()
            {
                terminal::warn(format_args!(
                    "no bundle in `hrx list` is called {name}, so that is taken as a path"
                ));
            }
        }
        // A broken pin stands in the way only where it is the one to choose.
        let is_chosen = choice.is_some()
            || std::env::var_os("HRX_BUNDLE_MANIFEST").is_some_and(|set| !set.is_empty());
        let pin = match self.pin() {
            Err(error) if is_chosen => {
                terminal::warn(error);
                None
            }
            pin => pin?,
        };
        request.with_choice(choice, pin)
    }
}

/// The installed bundle that `name` means; of several versions, the highest.
fn installed(name: &str) -> hrx::Result<Option<Digest>> {
    if let Ok(digest) = name.parse() {
        return Ok(Some(digest));
    }
    if name.contains('/') {
        return Ok(None);
    }
    let prefix = name.to_ascii_lowercase();
    let bundles = Store::all(&Settings::from_env()?).flat_map(Store::bundles).filter(|bundle| {
        let manifest = &bundle.manifest;
        name == manifest.name
            || name == format!("{}@{}", manifest.name, manifest.version)
            || (name.len() >= SHORTEST_PREFIX && bundle.digest.to_string().starts_with(&prefix))
    });
    let newest = bundles
        .max_by_key(|bundle| (bundle.manifest.version.clone(), std::cmp::Reverse(bundle.idle())));
    Ok(newest.map(|bundle| bundle.digest))
}
