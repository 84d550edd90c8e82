//! Has apt check an archive's signature and choose the packages for an image.
//!
//! apt works in a scratch directory with its own sources, preferences and package state. Of the
//! machine's settings only those for reaching a server matter.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use deb822_fast::{Deb822, Paragraph};
use hrx_install::error::IoContext;
use jiff::civil::DateTime;

use super::error::{Failure, InputError};
use super::mirrors::Mirror;
use super::output_of;
use crate::disk::files;
use crate::recipe::format::Image;
use crate::recipe::lock::Package;
use crate::recipe::text::Name;

/// How snapshot services spell a time.
pub const SNAPSHOT_TIME: &str = "%Y%m%dT%H%M%SZ";

/// A private apt.
pub struct Apt<'a> {
    /// Its scratch directory.
    pub directory: &'a Path,
    /// The image to resolve.
    pub image: &'a Image,
    /// The keys that sign the archive.
    pub keyring: PathBuf,
    /// dpkg's record of what the base image has installed.
    pub installed: Vec<u8>,
}

impl Apt<'_> {
    /// Reads the archive's package lists from `mirror`.
    pub fn update(&self, mirror: &Mirror) -> crate::Result<()> {
        // The copy has a path that needs no quoting, beyond what the scratch directory's does.
        let armored = self.keyring.extension().is_some_and(|extension| extension == "asc");
        let keyring = self.directory.join(if armored { "keys.asc" } else { "keys.gpg" });
        fs::copy(&self.keyring, &keyring).doing("read", &self.keyring)?;
        let words = |names: &[Name]| names.iter().map(|name| &**name).collect::<Vec<_>>().join(" ");
        let sources = format!(
            "Types: deb\nURIs: {}\nSuites: {}\nComponents: {}\nTargets: Packages\nSigned-By: {}\n",
            mirror.uri,
            words(&self.image.suites),
            words(&self.image.components),
            keyring.display(),
        );
        files::write(&self.directory.join("sources/image.sources"), sources.as_bytes())?;
        files::write(&self.directory.join("status"), &self.installed)?;
        files::create_dir(&self.directory.join("lists/partial"))?;
        files::create_dir(&self.directory.join("cache"))?;
        self.run(
            "read the archive's lists",
            "apt-get",
            ["update", "-qq", "-o", "APT::Update::Error-Mode=any"],
        )?;
        Ok(())
    }

    /// The image's packages and all that they depend on, less what the base has, by name.
    pub fn resolve(&self) -> Result<Vec<Package>, InputError> {
        let wanted = self.image.packages.iter().map(|name| &**name);
        let options = ["install", "--simulate", "-qq", "--no-install-recommends"];
        let plan =
            self.run("resolve the packages", "apt-get", options.into_iter().chain(wanted))?;
        // Lines read "Inst NAME [OLD] (VERSION ORIGIN [ARCHITECTURE])".
        let chosen = |line: &str| {
            let name = line.strip_prefix("Inst ")?.split(' ').next()?;
            Some(format!("{name}={}", line.split_once('(')?.1.split(' ').next()?))
        };
        let chosen: Vec<_> = plan.lines().filter_map(chosen).collect();
        if chosen.is_empty() {
            return Ok(Vec::new());
        }
        let shown = self.run(
            "describe the packages",
            "apt-cache",
            ["show"].into_iter().chain(chosen.iter().map(String::as_str)),
        )?;
        let records: Deb822 =
            shown.parse().map_err(|_| InputError::AptOutput { what: "package records".into() })?;
        let mut packages: Vec<_> = records.iter().filter_map(package).collect();
        packages.sort_by(|a, b| a.name.cmp(&b.name));
        packages.dedup_by(|a, b| a.name == b.name);
        match chosen.iter().find(|pin| {
            packages.iter().all(|found| **pin != format!("{}={}", found.name, found.version))
        }) {
            Some(missing) => Err(InputError::AptOutput { what: format!("record of {missing}") }),
            None => Ok(packages),
        }
    }

    /// A time at which a snapshot service has the state that [`Self::update`] read: a day after
    /// the newest release file was made, since those are dated before they are published.
    pub fn snapshot_time(&self) -> crate::Result<Name> {
        let lists = self.directory.join("lists");
        let date = |entry: fs::DirEntry| {
            let text = entry
                .file_name()
                .to_str()?
                .ends_with("Release")
                .then(|| fs::read_to_string(entry.path()))?
                .ok()?;
            let date = text.lines().find_map(|line| line.strip_prefix("Date:"))?.split_once(',')?.1;
            DateTime::strptime(
                "%d %b %Y %H:%M:%S",
                date.split_whitespace().take(4).collect::<Vec<_>>().join(" "),
            )
            .ok()
        };
        let newest = fs::read_dir(&lists).doing("list", &lists)?.flatten().filter_map(date).max();
        let time = newest.and_then(|date| {
            date.tomorrow().ok()?.strftime(SNAPSHOT_TIME).to_string().try_into().ok()
        });
        Ok(time.ok_or_else(|| InputError::AptOutput { what: "date in a release file".into() })?)
    }

    fn run<'a>(
        &self,
        action: &'static str,
        program: &'static str,
        arguments: impl IntoIterator<Item = &'a str>,
    ) -> Result<String, InputError> {
        let mut apt = Command::new(program);
        for (setting, name) in [
            ("Dir::State::lists", "lists"),
            ("Dir::State::status", "status"),
            ("Dir::State::extended_states", "extended_states"),
            ("Dir::Cache", "cache"),
            ("Dir::Log", "cache"),
            ("Dir::Etc::sourceparts", "sources"),
        ] {
            apt.arg("-o").arg(format!("{setting}={}", self.directory.join(name).display()));
        }
        for setting in ["sourcelist", "preferences", "preferencesparts"] {
            apt.arg("-o").arg(format!("Dir::Etc::{setting}=/dev/null"));
        }
        // Hooks would refresh the machine's own databases; "#clear" is allowed only in a file.
        // A variant such as amd64v3 would pin packages that older processors cannot run.
        let (settings, architecture) =
            (self.directory.join("apt.conf"), self.image.architecture.name());
        let text = format!(
            "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n\
             #clear APT::Architectures;\nAPT::Architecture \"{architecture}\";\nAPT::Architectures {{ \"{architecture}\"; }};\n\
             #clear APT::Architecture-Variants;\nAPT::Architecture-Variants \"\";\n\
             APT::Default-Release \"\";\nAPT::Install-Suggests \"false\";\nAPT::Cmd::Pattern-Only \"true\";\n\
             APT::Get::Always-Include-Phased-Updates \"true\";\nAPT::Sandbox::User \"root\";\n\
             Acquire::GzipIndexes \"false\";\nDir::Cache::pkgcache \"pkgcache.bin\";\nDir::Cache::srcpkgcache \"\";\n"
        );
        let written = fs::write(&settings, text).map_err(Failure::from);
        written
            .and_then(|()| output_of(program, apt.arg("-c").arg(settings).args(arguments)))
            .map_err(|failure| match failure {
                Failure::Io(source) => InputError::NoApt { program, source },
                Failure::Program { output, .. } => InputError::Apt { action, output },
                other => InputError::Apt { action, output: other.to_string() },
            })
    }
}

fn package(record: &Paragraph) -> Option<Package> {
    let text = |key| record.get(key).map(str::to_owned);
    Some(Package {
        name: text("Package")?.try_into().ok()?,
        version: text("Version")?.try_into().ok()?,
        pool: record.get("Filename")?.trim_start_matches("./").to_owned().try_into().ok()?,
        size: record.get("Size")?.parse().ok()?,
        sha256: record.get("SHA256")?.parse().ok()?,
    })
}
