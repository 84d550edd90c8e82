//! Whether this machine can load a bundle.

use std::collections::BTreeSet;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use crate::error::{Error, Result};
use crate::loader;
use crate::manifest::{Manifest, dotted, host_platform};

const LIBSTDCXX: &str = "libstdc++.so.6";

/// Checks the platform, and the symbol versions of the host libraries that this process would use.
/// That loads them.
pub fn check(manifest: &Manifest) -> Result<()> {
    check_where(manifest, |_, _| true)
}

/// The same, but a library is loaded only if its file seems to fall short. One that stayed loaded
/// could bring in the host's copy of a library that the bundle has too.
pub(crate) fn check_before_install(manifest: &Manifest) -> Result<()> {
    let libc = loader::find_host_library("libc.so.6").ok();
    let dirs =
        [library_path(), Vec::from_iter(libc.and_then(|libc| Some(libc.parent()?.to_owned())))]
            .concat();
    check_where(manifest, |soname, needed| {
        let defined = dirs.iter().find_map(|dir| defined_versions(&dir.join(soname)));
        defined.is_some_and(|defined| needed.iter().any(|name| !defined.contains(name)))
    })
}

/// The directories in `LD_LIBRARY_PATH`.
pub(crate) fn library_path() -> Vec<PathBuf> {
    Vec::from_iter(std::env::var_os("LD_LIBRARY_PATH").iter().flat_map(std::env::split_paths))
}

fn check_where(
    manifest: &Manifest,
    is_in_doubt: impl Fn(&str, &BTreeSet<String>) -> bool,
) -> Result<()> {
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
        let defined = defined_versions(&path)?;
        let numbers = defined.iter().filter_map(|name| name.strip_prefix("GLIBCXX_"));
        Some((
            numbers.max_by_key(|version| dotted(version))?.to_owned(),
            format!(" ({})", path.display()),
        ))
    })?;
    // A library that is missing may be mounted later, as a GPU's driver is in a container.
    for (soname, needed) in
        manifest.host.versions.iter().filter(|(soname, needed)| is_in_doubt(soname, needed))
    {
        let found = loader::find_host_library(soname).inspect_err(|reason| log::debug!("{reason}"));
        // The loader only warns of a library that has no versions at all.
        if let Ok(path) = found
            && let Some(defined) = defined_versions(&path)
        {
            let versions: Vec<String> =
                needed.iter().filter(|name| !defined.contains(name)).cloned().collect();
            if !versions.is_empty() {
                return Err(Error::HostLacks { name: manifest.title(), path, versions });
            }
        }
    }
    Ok(())
}

/// The symbol versions in the `.gnu.version_d` section of the 64-bit library at `path`.
fn defined_versions(path: &Path) -> Option<Vec<String>> {
    const SHT_GNU_VERDEF: usize = 0x6fff_fffd;
    const SECTION_HEADER: usize = 64;
    let file = File::open(path).ok()?;
    let read = |offset: usize, size: usize| {
        let mut bytes = vec![0; size.min(64 << 20)];
        file.read_exact_at(&mut bytes, offset as u64).ok().map(|()| bytes)
    };
    let number = |bytes: &[u8], at: usize, width: usize| {
        Some(
            bytes
                .get(at..at + width)?
                .iter()
                .rev()
                .fold(0, |sum, byte| sum << 8 | usize::from(*byte)),
        )
    };
    let header = read(0, 64)?;
    let table = read(number(&header, 0x28, 8)?, number(&header, 0x3c, 2)? * SECTION_HEADER)?;
    let mut sections = table.chunks(SECTION_HEADER);
    let contents = |section: &[u8]| read(number(section, 0x18, 8)?, number(section, 0x20, 8)?);
    let section = sections.clone().find(|section| number(section, 4, 4) == Some(SHT_GNU_VERDEF))?;
    let (definitions, strings) =
        (contents(section)?, contents(sections.nth(number(section, 0x28, 4)?)?)?);
    let (mut names, mut at) = (Vec::new(), 0);
    loop {
        let name = number(&definitions, at + number(&definitions, at + 12, 4)?, 4)?;
        let name = strings.get(name..)?.split(|byte| *byte == 0).next()?;
        names.push(String::from_utf8_lossy(name).into_owned());
        match number(&definitions, at + 16, 4)? {
            0 => return Some(names),
            next => at += next,
        }
    }
}

/// The directories under `glibc-hwcaps` whose libraries this processor can run, the best first.
pub(crate) fn hwcaps() -> &'static [&'static str] {
    #[cfg(target_arch = "x86_64")]
    {
        macro_rules! has {
            ($($feature:tt)*) => { $(std::arch::is_x86_feature_detected!($feature))&&* };
        }
        let levels = [
            has!("cmpxchg16b" "popcnt" "sse3" "sse4.1" "sse4.2" "ssse3"),
            has!("avx" "avx2" "bmi1" "bmi2" "f16c" "fma" "lzcnt" "movbe"),
            has!("avx512f" "avx512bw" "avx512cd" "avx512dq" "avx512vl"),
        ];
        &["x86-64-v4", "x86-64-v3", "x86-64-v2"]
            [3 - levels.iter().take_while(|met| **met).count()..]
    }
    #[cfg(not(target_arch = "x86_64"))]
    &[]
}

/// Whether the filesystem that holds `path` refuses to run code.
pub fn is_noexec(path: &Path) -> bool {
    rustix::fs::statvfs(path)
        .is_ok_and(|disk| disk.f_flag.contains(rustix::fs::StatVfsMountFlags::NOEXEC))
}
