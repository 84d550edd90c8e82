//! The environment's variables: where bundles are kept, and how they may be fetched.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use directories::BaseDirs;

use crate::error::{Error, Result};
use crate::files::absolute;
use crate::location::Location;
use crate::text;

const SYSTEM_DIR: &str = "/var/lib/hrx";
/// Stands in for the home directory of a user who has none, so that errors can name a path.
const NO_HOME: &str = "/nonexistent";

/// Where bundles are kept, and how they may be fetched.
#[derive(Clone, Debug)]
pub struct Settings {
    cache_dir: PathBuf,
    system_dir: PathBuf,
    config_dir: PathBuf,
    offline: bool,
    pub(crate) always_hash: bool,
    pub(crate) mirrors: Vec<Location>,
    #[cfg_attr(not(feature = "network"), allow(dead_code))]
    pub(crate) idle_limit: Duration,
}

impl Settings {
    /// Reads `HRX_CACHE_DIR`, `HRX_SYSTEM_DIR`, `HRX_CONFIG_DIR`, `HRX_OFFLINE`,
    /// `HRX_ALWAYS_HASH`, `HRX_MIRROR` and `HRX_HTTP_TIMEOUT`.
    pub fn from_env() -> Result<Self> {
        let under = |dir: Option<PathBuf>| dir.unwrap_or_else(|| NO_HOME.into()).join("hrx");
        let mirrors = variable("HRX_MIRROR").unwrap_or_default();
        let mirrors = mirrors
            .replace(" http://", ",http://")
            .replace(" https://", ",https://")
            .replace(" oci://", ",oci://");
        let mirrors = mirrors.split([',', '\n']).map(text::trim).filter(|base| !base.is_empty());
        let mirrors = mirrors.map(Location::parse).collect::<Result<_>>().map_err(|_| {
            Error::InvalidLocation {
                reason: "HRX_MIRROR holds a URL that is malformed or of another scheme",
            }
        });
        Ok(Self {
            cache_dir: path("HRX_CACHE_DIR").unwrap_or_else(|| under(user_cache_dir())),
            system_dir: path("HRX_SYSTEM_DIR").unwrap_or_else(|| SYSTEM_DIR.into()),
            config_dir: path("HRX_CONFIG_DIR").unwrap_or_else(|| under(user_config_dir())),
            offline: switch("HRX_OFFLINE")?,
            always_hash: switch("HRX_ALWAYS_HASH")?,
            mirrors: mirrors?,
            idle_limit: seconds("HRX_HTTP_TIMEOUT")?.unwrap_or(Duration::from_secs(120)),
        })
    }

    /// The cache, where bundles are installed.
    pub fn cache_dir(&self) -> &Path {
        &self.cache_dir
    }

    /// The store that all users share. It is searched after the cache, and never written.
    pub fn system_dir(&self) -> &Path {
        &self.system_dir
    }

    /// Where trusted keys and the newest versions seen are kept.
    pub fn config_dir(&self) -> &Path {
        &self.config_dir
    }

    /// Whether the network is forbidden.
    pub fn is_offline(&self) -> bool {
        self.offline
    }

    /// Whether everything that is stored is checked in full each time it is used.
    pub fn is_always_hash(&self) -> bool {
        self.always_hash
    }

    /// Uses another cache.
    #[must_use]
    pub fn with_cache_dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.cache_dir = absolute(dir.as_ref());
        self
    }

    /// Keeps trusted keys and versions elsewhere.
    #[must_use]
    pub fn with_config_dir(mut self, dir: impl AsRef<Path>) -> Self {
        self.config_dir = absolute(dir.as_ref());
        self
    }

    /// Forbids the network, whatever `HRX_OFFLINE` says.
    #[must_use]
    pub fn offline(mut self) -> Self {
        self.offline = true;
        self
    }

    /// Hashes every file of a bundle each time it is opened, whatever `HRX_ALWAYS_HASH` says.
    #[must_use]
    pub fn always_hash(mut self) -> Self {
        self.always_hash = true;
        self
    }
}

/// Where this user's programs keep their caches. A container's user may have no home directory,
/// and then only `XDG_CACHE_HOME` can say.
pub fn user_cache_dir() -> Option<PathBuf> {
    BaseDirs::new().map(|dirs| dirs.cache_dir().to_owned()).or_else(|| path("XDG_CACHE_HOME"))
}

fn user_config_dir() -> Option<PathBuf> {
    BaseDirs::new().map(|dirs| dirs.config_dir().to_owned()).or_else(|| path("XDG_CONFIG_HOME"))
}

/// A variable's text. An empty variable counts as unset.
pub fn variable(name: &str) -> Option<String> {
    let value = env::var_os(name)?;
    Some(text::trim(&value.to_string_lossy()).to_owned()).filter(|value| !value.is_empty())
}

/// A variable's path, made absolute.
pub(crate) fn path(name: &str) -> Option<PathBuf> {
    let value = env::var_os(name)?;
    let path = value.to_str().map_or(Path::new(&value), |text| Path::new(text.trim()));
    (!path.as_os_str().is_empty()).then(|| absolute(path))
}

/// The error for a variable that holds `value`, where `expected` was wanted.
pub fn invalid(name: &'static str, value: String, expected: &'static str) -> Error {
    Error::InvalidSetting { name, value, expected }
}

fn switch(name: &'static str) -> Result<bool> {
    let value = variable(name).unwrap_or_default();
    match value.to_ascii_lowercase().as_str() {
        "" | "0" | "false" | "no" | "off" => Ok(false),
        "1" | "true" | "yes" | "on" => Ok(true),
        _ => Err(Error::InvalidSetting {
            name,
            value,
            expected: "1, true, yes or on; or to 0, false, no, off or nothing",
        }),
    }
}

fn seconds(name: &'static str) -> Result<Option<Duration>> {
    let parse = |value: String| match value.parse() {
        Ok(seconds @ 1..=86_400) => Ok(Duration::from_secs(seconds)),
        _ => Err(Error::InvalidSetting {
            name,
            value,
            expected: "a whole number of seconds from 1 to 86400",
        }),
    };
    variable(name).map(parse).transpose()
}
