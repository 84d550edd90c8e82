//! Whether this machine can load a bundle.

use std::path::Path;

use crate::error::{Error, Result};
use crate::loader;
use crate::manifest::{Manifest, dotted, host_platform};

const LIBSTDCXX: &str = "libstdc++.so.6";

/// Checks the platform, and the versions of glibc and libstdc++ that this process would use.
pub fn check(manifest: &Manifest) -> Result<()> {
    if manifest.platform != host_platform() {
        return Err(Error::WrongPlatform {
            name: manifest.title(),
            bundle: manifest.platform.clone(),
            host: host_platform(),
        });
    }
    let require = |library, needed: &Option<String>, find: fn() -> Option<(String, String)>| {
        let Some(needed) = needed else {
            return Ok(());
        };
        let found = match find() {
            Some((version, _)) if dotted(&version) >= dotted(needed) => return Ok(()),
            Some((version, origin)) => format!("{version}{origin}"),
            None => "none".into(),
        };
        Err(Error::HostTooOld { name: manifest.title(), library, needed: needed.clone(), found })
    };
    require("glibc", &manifest.host.glibc, || Some((loader::glibc_version()?, String::new())))?;
    require("libstdc++ with GLIBCXX", &manifest.host.glibcxx, || {
        let path = loader::find_host_library(LIBSTDCXX).ok()?;
        Some((newest_glibcxx(&path)?, format!(" ({})", path.display())))
    })
}

/// The newest `GLIBCXX_` version that the library at `path` names.
fn newest_glibcxx(path: &Path) -> Option<String> {
    let bytes = std::fs::read(path).ok()?;
    let versions = bytes
        .split(|byte| *byte == 0)
        .filter_map(|name| str::from_utf8(name.strip_prefix(b"GLIBCXX_")?).ok());
    versions
        .filter(|version| dotted(version).is_some())
        .max_by_key(|version| dotted(version))
        .map(str::to_owned)
}

/// Whether the filesystem that holds `path` refuses to run code.
pub fn is_noexec(path: &Path) -> bool {
    rustix::fs::statvfs(path)
        .is_ok_and(|disk| disk.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC))
}
