//! Finds a distribution's archive through this machine's own settings.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::process::Command;
use std::{env, fmt};

use super::error::Failure;
use super::output_of;
use crate::recipe::format::Image;

/// Downloads as apt does, with its proxies, logins and mirror lists.
const APT_HELPER: &str = "/usr/lib/apt/apt-helper";

/// The root of a Debian or Ubuntu archive.
#[derive(PartialEq)]
pub struct Mirror {
    /// Its address, with no slash at the end.
    pub uri: String,
    /// Who knows of it.
    pub kind: MirrorKind,
}

/// Who knows of a mirror.
#[derive(Clone, Copy, PartialEq)]
pub enum MirrorKind {
    /// `HRX_APT_MIRROR`.
    Chosen,
    /// apt's sources.
    Apt,
    /// The image's `mirror`.
    Public,
    /// The image's `snapshot`.
    Snapshot,
}

/// The places to try, in order: the machine's own, the distribution's public one, and then the
/// snapshot service at `time`.
pub fn mirrors(image: &Image, time: &str) -> Vec<Mirror> {
    let mirror = |uri: &str, kind| Mirror { uri: uri.trim_end_matches('/').to_owned(), kind };
    let chosen = env::var("HRX_APT_MIRROR").unwrap_or_default();
    let mut found: Vec<_> =
        chosen.split_whitespace().map(|uri| mirror(uri, MirrorKind::Chosen)).collect();
    if found.is_empty() {
        for uri in apt_sources(image) {
            let next = mirror(&uri, MirrorKind::Apt);
            if !found.contains(&next) {
                found.push(next);
            }
        }
    }
    let public = image.mirror.as_ref().map(|uri| mirror(uri, MirrorKind::Public));
    found.extend(public.filter(|public| found.iter().all(|own| own.uri != public.uri)));
    let service =
        image.snapshot.as_ref().map(|service| format!("{}/{time}", service.trim_end_matches('/')));
    found.extend(service.map(|uri| mirror(&uri, MirrorKind::Snapshot)));
    found
}

fn apt_sources(image: &Image) -> Vec<String> {
    let targets = |options: &[&str]| {
        let mut apt = Command::new("apt-get");
        apt.args(["indextargets", "--format", "$(REPO_URI)\t$(RELEASE)\t$(ORIGIN)"]).args(options);
        output_of("apt-get", &mut apt)
            .inspect_err(|failure| log::debug!("apt names no mirror: {}", failure.message()))
            .unwrap_or_default()
    };
    // Origins are known only after `apt-get update`, and sources that it has not read are left out.
    select(&(targets(&[]) + &targets(&["--no-release-info"])), image)
}

/// Picks the distribution's main archives out of apt's index targets.
fn select(targets: &str, image: &Image) -> Vec<String> {
    let pick = |line: &str| {
        let [uri, suite, origin] = line.split('\t').collect::<Vec<_>>().try_into().ok()?;
        let last = uri.trim_end_matches('/').rsplit('/').next()?;
        let (ours, listed) =
            (&*image.distribution, image.suites.iter().any(|wanted| **wanted == *suite));
        let named =
            last.strip_suffix(".list").unwrap_or(last) == ours && uri.matches('/').count() <= 5;
        let fits = origin.eq_ignore_ascii_case(ours)
            || origin.starts_with('$') && named && !suite.ends_with('/');
        (fits && (listed || !suite.ends_with("-security"))).then(|| uri.to_owned())
    };
    targets.lines().filter_map(pick).collect()
}

impl Mirror {
    /// Copies the file at `pool` into `out`.
    pub fn download(&self, pool: &str, limit: u64, out: &mut dyn Write) -> Result<(), Failure> {
        // Amazon S3 reads a plus sign in a path as a space.
        let pool = if self.uri.contains(':') { pool.replace('+', "%2b") } else { pool.to_owned() };
        let uri = format!("{}/{pool}", self.uri);
        if self.kind != MirrorKind::Apt || !Path::new(APT_HELPER).exists() {
            hrx_install::fetch::download(&uri, limit, out)?;
            return Ok(());
        }
        let scratch = crate::disk::files::temporary_dir(&env::temp_dir(), "hrx-bundle-")?;
        let file = scratch.path().join("download");
        output_of("apt", Command::new(APT_HELPER).args(["-qq", "download-file", &uri]).arg(&file))?;
        io::copy(&mut File::open(file)?, out)?;
        Ok(())
    }
}

/// The address without any login or query.
impl fmt::Display for Mirror {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&super::without_login(&self.uri))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_distributions_main_archives_are_picked() {
        let image =
            toml::from_str("schema = 1\ndistribution = 'debian'\nsuites = ['bookworm']").unwrap();
        let targets = "http://a.example/mirror/\ttrixie\tDebian\n\
                       http://a.example/debian-security/\ttrixie-security\tDebian\n\
                       http://b.example/ubuntu/\tnoble\tUbuntu\n\
                       http://c.example/linux/debian/\tbookworm\tVendor\n\
                       http://d.example/debian/\ttrixie\t$(ORIGIN)\n\
                       mirror+file:/etc/apt/mirrors/debian.list/\tbookworm\t$(ORIGIN)\n\
                       http://e.example/apt/\tstable\t$(ORIGIN)\n";
        let picked = [
            "http://a.example/mirror/",
            "http://d.example/debian/",
            "mirror+file:/etc/apt/mirrors/debian.list/",
        ];
        assert_eq!(select(targets, &image), picked);
    }
}
