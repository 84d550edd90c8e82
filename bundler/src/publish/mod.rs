//! Adds releases to a site and withdraws them, and keeps its signed index.

mod delta;
mod error;
mod key_list;
mod oci;
mod site;

use std::collections::BTreeMap;

use hrx_install::error::IoContext;
use hrx_install::index::{self, Build, Delta, Index, KeyList, Listing, STABLE, Signed};
use hrx_install::manifest::{SCHEMA, Version};
use hrx_install::text::Size;
use hrx_install::{Digest, PublicKey};
use hrx_tools::terminal;

pub use self::error::PublishError;
pub use self::key_list::change_keys;
pub use self::site::Site;
use self::site::{Blob, Content, Successor};
use crate::release::Release;
use crate::release::keys::Signer;

/// A key that may sign a site's index.
pub struct Publisher {
    pub site: Site,
    signer: Signer,
    keys: Option<KeyList>,
}

impl Publisher {
    /// With a `root`, the site must have a key list which that has signed.
    pub fn new(site: Site, signer: Signer, root: Option<&PublicKey>) -> crate::Result<Self> {
        let keys = match (site.read(&KeyList::file_name(&site.name))?, root) {
            (None, Some(root)) => {
                return Err(
                    PublishError::OtherRoot { site: site.to_string(), id: root.id() }.into()
                );
            }
            (signed, _) => {
                signed.map(|signed| key_list::check(&site, &signed, root)).transpose()?
            }
        };
        if let Some(list) = keys.as_ref().filter(|list| !list.signers().contains(&signer.key)) {
            let state = if list.revoked.contains(&signer.key) { "is revoked" } else { "is not" };
            return Err(PublishError::KeyNotValid {
                site: site.to_string(),
                id: signer.key.id(),
                state,
            }
            .into());
        }
        Ok(Self { site, signer, keys })
    }

    /// Publishes `release` on `channels`, with a delta from each of `bases`.
    pub fn publish(
        &self,
        release: &Release,
        channels: &[String],
        bases: &[Release],
        valid_days: Option<u32>,
    ) -> crate::Result<()> {
        let (manifest, title) = (&release.manifest, release.manifest.title());
        let is_pre_release = !manifest.version.pre.is_empty();
        let channels = match channels {
            _ if manifest.schema != SCHEMA => {
                return Err(PublishError::Schema1(release.path.display().to_string()).into());
            }
            _ if is_pre_release && channels.iter().any(|channel| channel == STABLE) => {
                return Err(PublishError::PreRelease(title).into());
            }
            [] if !is_pre_release => &[STABLE.to_owned()],
            _ => channels,
        };
        release.check_archive()?;
        let mut deltas = Vec::new();
        for base in bases {
            let blob = Blob::bytes(
                format!("{}.from-{:.12}.zst", manifest.stem(), base.digest),
                delta::make(base, release)?,
            );
            let (own, whole) = (Size(blob.size), Size(manifest.archive.size));
            terminal::note(format_args!(
                "The delta from {} takes {own}, where the archive takes {whole}",
                base.manifest.version
            ));
            deltas.push((
                Delta {
                    from: base.digest,
                    file: blob.name.clone(),
                    size: blob.size,
                    sha256: blob.digest,
                },
                blob,
            ));
        }
        let files = self.files_of(release)?;
        let index = self.edit(|index| {
            let listed = index.find(release.digest).is_some();
            let build = list(index, release, channels)?;
            // The files come before the index that names them.
            self.site.add("release", &files, listed)?;
            for (delta, blob) in &deltas {
                let known = build.deltas.iter().find(|known| known.from == delta.from);
                if known.is_none_or(|known| known == delta) {
                    self.site.add("delta", std::slice::from_ref(blob), known.is_some())?;
                }
                if known.is_none() {
                    build.deltas.push(delta.clone());
                }
            }
            if let Some(days) = valid_days {
                index.valid_days = Some(days).filter(|days| *days > 0);
            }
            Ok(())
        })?;
        // A registry has no lock, so a rival build that the index refused may have taken the tag.
        self.site.add("release", &files, true)?;
        terminal::note(format_args!("Published {title} for {}", manifest.platform));
        if channels.is_empty() {
            terminal::note("It is a pre-release, so it is on no channel; --channel names one.");
        }
        for channel in channels {
            terminal::note(format_args!("The channel {channel} is at {}", index.channels[channel]));
        }
        Ok(())
    }

    /// Withdraws `version`, and moves each channel that is at it back to the version before.
    pub fn withdraw(&self, version: &Version, reason: &str) -> crate::Result<()> {
        let title = format!("{} {version}", self.site.name);
        let mut channels = Vec::new();
        let index = self.edit(|index| {
            let absent =
                |_| PublishError::NotListed { site: self.site.to_string(), title: title.clone() };
            let place = index.position(version).map_err(absent)?;
            index.releases[place].withdrawn = Some(reason.to_owned());
            channels = Vec::from_iter(index.releases[place].channels.clone());
            Ok(())
        })?;
        terminal::note(format_args!("Withdrew {title}"));
        for channel in channels {
            match index.channels.get(&channel) {
                Some(version) => {
                    terminal::note(format_args!("The channel {channel} is at {version}"))
                }
                None => terminal::warn(format_args!("the channel {channel} has no release left")),
            }
        }
        Ok(())
    }

    /// A release's three files, the manifest last. A signature that no client would take is replaced.
    fn files_of(&self, release: &Release) -> crate::Result<[Blob; 3]> {
        let (manifest, path) = (&release.manifest, &release.path);
        let bytes = std::fs::read(path).doing("read", path)?;
        let beside = std::fs::read(path.with_added_extension("minisig")).ok();
        let signature = match beside.filter(|signature| {
            hrx_install::trust::signer(&bytes, signature, &self.signers(), "").is_ok()
        }) {
            Some(signature) => signature,
            None => self.signer.sign_manifest(&bytes, manifest)?,
        };
        let (name, archive) = (format!("{}.json", manifest.stem()), &manifest.archive);
        Ok([
            Blob {
                name: archive.file.clone(),
                digest: archive.sha256,
                size: archive.size,
                content: Content::File(release.archive()),
            },
            Blob::bytes(Signed::signature_name(&name), signature),
            Blob::bytes(name, bytes),
        ])
    }

    fn signers(&self) -> Vec<PublicKey> {
        self.keys.as_ref().map_or_else(|| vec![self.signer.key.clone()], KeyList::signers)
    }

    /// Applies `change` to the index, signs it if that or a renewal changes it, and gives it.
    fn edit(
        &self,
        mut change: impl FnMut(&mut Index) -> crate::Result<()>,
    ) -> crate::Result<Index> {
        let mut index = Index::new(&self.site.name);
        self.site.change(&Index::file_name(&self.site.name), |current, rivals| {
            let old = current.map(|signed| self.check(signed)).transpose()?;
            index = old.clone().unwrap_or_else(|| Index::new(&self.site.name));
            for rival in rivals.iter().filter_map(|signed| self.check(signed).ok()) {
                merge(&mut index, rival);
            }
            change(&mut index)?;
            index.channels = heads(&index);
            index.expires = index.valid_days.map(|days| index::now() + u64::from(days) * 86_400);
            let is_valid = current.is_some_and(|signed| signed.signer(&self.signers(), "").is_ok());
            if is_valid && old.as_ref() == Some(&index) {
                return Ok(None);
            }
            index.sequence += 1;
            let bytes = index.to_bytes();
            // What is published must be what clients accept.
            Index::parse(&bytes, "the new index")?;
            let signature = self
                .signer
                .sign(&bytes, &format!("index of {}, number {}", index.name, index.sequence))?;
            Ok(Some(Successor { signed: Signed { bytes, signature }, sequence: index.sequence }))
        })?;
        Ok(index)
    }

    /// Reads an index that is about to be signed anew, if it is the publisher's own.
    fn check(&self, signed: &Signed) -> crate::Result<Index> {
        let (site, location) = (self.site.to_string(), self.site.index_location());
        if let Err(error) = signed.signer(&self.signers(), &location) {
            match self.keys.as_ref().filter(|list| signed.signer(&list.revoked, "").is_ok()) {
                Some(list) if list.last_index == Some(Digest::of(&signed.bytes)) => {}
                Some(_) => return Err(PublishError::StolenIndex(site).into()),
                None => {
                    return Err(PublishError::ForeignIndex { site, cause: error.message() }.into());
                }
            }
        }
        let index = Index::parse(&signed.bytes, &location)?;
        if index.name != self.site.name {
            return Err(PublishError::OtherBundle {
                site,
                other: index.name,
                name: self.site.name.clone(),
            }
            .into());
        }
        Ok(index)
    }
}

/// Lists `release` in `index` for `channels`, unless its version has other bytes there.
fn list<'a>(
    index: &'a mut Index,
    release: &Release,
    channels: &[String],
) -> crate::Result<&'a mut Build> {
    let (manifest, title) = (&release.manifest, release.manifest.title());
    let listing = listing_for(index, &manifest.version);
    if listing.version != manifest.version {
        return Err(PublishError::SameVersion { title, listed: listing.version.to_string() }.into());
    } else if listing.withdrawn.is_some() {
        return Err(PublishError::Withdrawn(title).into());
    }
    listing.channels.extend(channels.iter().cloned());
    let build = listing.platforms.entry(manifest.platform.clone());
    match build.or_insert(Build { sha256: release.digest, deltas: Vec::new() }) {
        build if build.sha256 == release.digest => Ok(build),
        Build { sha256, .. } => {
            let platform = manifest.platform.clone();
            Err(PublishError::Replaced {
                title,
                platform,
                published: *sha256,
                offered: release.digest,
            }
            .into())
        }
    }
}

fn listing_for<'a>(index: &'a mut Index, version: &Version) -> &'a mut Listing {
    let place = index.position(version).unwrap_or_else(|place| {
        let empty = Listing {
            version: version.clone(),
            channels: [].into(),
            withdrawn: None,
            platforms: [].into(),
        };
        index.releases.insert(place, empty);
        place
    });
    &mut index.releases[place]
}

/// Each channel is at the highest version that was published to it and not withdrawn.
fn heads(index: &Index) -> BTreeMap<String, Version> {
    let live = index.releases.iter().filter(|listing| listing.withdrawn.is_none());
    live.flat_map(|listing| {
        listing.channels.iter().map(|channel| (channel.clone(), listing.version.clone()))
    })
    .collect()
}

/// Adds to `index` all that `rival` says. Every change only adds, so the order does not matter.
fn merge(index: &mut Index, rival: Index) {
    if rival.sequence > index.sequence {
        (index.sequence, index.valid_days) = (rival.sequence, rival.valid_days);
    }
    for theirs in rival.releases {
        let ours = listing_for(index, &theirs.version);
        ours.channels.extend(theirs.channels);
        ours.withdrawn = ours.withdrawn.take().or(theirs.withdrawn);
        for (platform, Build { sha256, deltas }) in theirs.platforms {
            let build =
                ours.platforms.entry(platform).or_insert(Build { sha256, deltas: Vec::new() });
            for delta in deltas.into_iter().filter(|_| build.sha256 == sha256) {
                if !build.deltas.contains(&delta) {
                    build.deltas.push(delta);
                }
            }
        }
    }
}
