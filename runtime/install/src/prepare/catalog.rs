//! An index that a trusted key stands behind.

use super::Session;
use super::locate::is_index;
use super::release::Signer;
use crate::error::{Error, IndexFault, NetworkFault, Result};
use crate::fetch::first_that_works;
use crate::index::{Index, KeyList, Listing, Seen, Signed};
use crate::location::Location;
use crate::manifest::{self, host_platform};
use crate::pin::Pinned;
use crate::{Digest, PublicKey, limits};

/// An index that has been checked.
pub(super) struct Catalog {
    pub(super) index: Index,
    pub(super) signed: Signed,
    pub(super) signer: Signer,
    /// The key list that lay beside it, if that came from the signer's root.
    pub(super) key_list: Option<Signed>,
    /// What is known of the signer's root, this index included.
    pub(super) seen: Seen,
    /// Where it was asked for, and the place that gave it.
    pub(super) origin: Location,
    pub(super) source: Location,
}

/// What a pinned bundle's channel is at.
pub struct Offer {
    /// The entry that the pin should now have.
    pub pinned: Pinned,
    /// Why the version that is pinned now was withdrawn, if it was.
    pub withdrawn: Option<String>,
    /// The channel's version, if that is older than the pinned one and so was not taken.
    pub older: Option<String>,
}

impl Catalog {
    pub(super) fn fault(&self, fault: IndexFault) -> Error {
        Error::Index { location: self.source.to_string(), fault }
    }

    /// The entry that pins `listing`, for every platform that it has.
    pub(super) fn pin(&self, listing: &Listing, channel: &str) -> Pinned {
        Pinned {
            name: Some(self.index.name.clone()),
            version: Some(listing.version.to_string()),
            location: self.origin.clone(),
            channel: Some(channel.to_owned()),
            key: Some(self.signer.root.clone()),
            signed_by: Some(self.signer.key.id()),
            key_list: self.signer.key_list,
            digests: listing
                .platforms
                .iter()
                .map(|(platform, build)| (platform.clone(), build.sha256))
                .collect(),
        }
    }
}

impl Session<'_> {
    /// Reads the index at `origin`. A mirror's copy may be old, so it serves only if that fails.
    /// With `record`, no older one is accepted afterwards.
    pub(super) fn catalog(&self, origin: &Location, record: bool) -> Result<Catalog> {
        let mut sources = self.sources(origin);
        sources.sort_by_key(|source| source != origin);
        self.catalog_from(&sources, origin, record)
    }

    /// Reads the index at `origin` from the first of `sources` where it is to be trusted.
    pub(super) fn catalog_from(
        &self,
        sources: &[Location],
        origin: &Location,
        record: bool,
    ) -> Result<Catalog> {
        let file = origin.file_name();
        let name =
            file.strip_suffix(".index").filter(|name| manifest::check_name("", name).is_ok());
        let name = name.ok_or(Error::InvalidLocation {
            reason: "an index's file is called NAME.index, after its bundle",
        })?;
        first_that_works(sources, self.reporter, |source| {
            self.catalog_at(name, origin, source, record)
        })
        .map_err(|error| self.or_offline(origin, error))
    }

    fn catalog_at(
        &self,
        name: &str,
        origin: &Location,
        source: &Location,
        record: bool,
    ) -> Result<Catalog> {
        let (mut authorities, location) = (self.authorities(name)?, source.to_string());
        let signed = self.read_signed(source)?;
        // 1. The key list, if there is one, says which keys may sign.
        let key_list = self.follow_key_list(name, source, &mut authorities, record)?;
        // 2. One of them has signed the index.
        let (signed, signer) = self
            .settle(source, signed, |signed| self.signer_of(name, signed, source, &authorities))?;
        self.refuse_revoked(name, &signer.key.id(), source)?;
        // 3. It is this bundle's.
        let index = Index::parse(&signed.bytes, &location)?;
        if index.name != name {
            return Err(Error::Index { location, fault: IndexFault::OtherBundle(index.name) });
        }
        // 4. It is not older than one that has been seen.
        let mut seen = authorities
            .into_iter()
            .find(|seen| seen.root == signer.root)
            .expect("it is the signer's");
        let digest = Digest::of(&signed.bytes);
        self.accept(&mut seen, source, record, |seen| {
            seen.accept_index(&index, digest, &signer.key)
        })?;
        log::debug!(
            "{location} has sequence number {}, and is signed by key {}",
            index.sequence,
            signer.key.id()
        );
        let key_list = key_list.filter(|(root, _)| *root == signer.root).map(|(_, signed)| signed);
        Ok(Catalog {
            index,
            signed,
            signer,
            key_list,
            seen,
            origin: origin.clone(),
            source: source.clone(),
        })
    }

    /// What is known of each key that is trusted for the bundle `name`.
    pub(super) fn authorities(&self, name: &str) -> Result<Vec<Seen>> {
        let keys = self.keys()?.into_iter().filter(|trusted| trusted.may_sign(name));
        keys.map(|trusted| self.publishers.get(name, &trusted.key)).collect()
    }

    /// Takes in the key list beside `source`, if one of the `authorities` has signed it.
    pub(super) fn follow_key_list(
        &self,
        name: &str,
        source: &Location,
        authorities: &mut [Seen],
        record: bool,
    ) -> Result<Option<(PublicKey, Signed)>> {
        let source = source.sibling(&KeyList::file_name(name));
        let (roots, location) =
            (Vec::from_iter(authorities.iter().map(|seen| seen.root.clone())), source.to_string());
        let read = self.read_signed(&source);
        let (signed, root) = match read.and_then(|signed| {
            self.settle(&source, signed, |signed| signed.signer(&roots, &location))
        }) {
            // Object stores answer 403 for a file that is not there, and some hosts a page.
            Err(
                error @ (Error::NotFound { .. }
                | Error::UntrustedKey { .. }
                | Error::WebPage { .. }
                | Error::Network { fault: NetworkFault::Status(403), .. }),
            ) => {
                log::debug!("going on without a new key list: {}", error.message());
                return Ok(None);
            }
            checked => checked?,
        };
        let list = KeyList::parse(&signed.bytes, &location)?;
        if list.name != name {
            return Err(Error::Index { location, fault: IndexFault::OtherBundle(list.name) });
        } else if list.root != root {
            return Err(Error::Index {
                location,
                fault: IndexFault::Invalid("its root key has not signed it".into()),
            });
        }
        for seen in authorities.iter_mut().filter(|seen| seen.root == root) {
            self.accept(seen, &source, record, |seen| seen.accept_keys(&list))?;
        }
        Ok(Some((root, signed)))
    }

    /// The key that signed `signed`, among those that the `authorities` allow.
    pub(super) fn signer_of(
        &self,
        name: &str,
        signed: &Signed,
        source: &Location,
        authorities: &[Seen],
    ) -> Result<Signer> {
        if let Some(id) = signed.key_id() {
            if authorities.iter().any(|seen| seen.has_revoked(&id)) {
                return Err(Error::Index {
                    location: source.to_string(),
                    fault: IndexFault::Revoked(id),
                });
            }
            let is_for_others = |trusted: &crate::trust::TrustedKey| {
                trusted.key.id() == id && !trusted.may_sign(name)
            };
            if !authorities.iter().flat_map(Seen::signers).any(|key| key.id() == id)
                && self.keys()?.iter().any(is_for_others)
            {
                return Err(Error::KeyNotForName {
                    location: source.to_string(),
                    id,
                    name: name.to_owned(),
                });
            }
        }
        let key = signed.signer(
            &Vec::from_iter(authorities.iter().flat_map(Seen::signers)),
            &source.to_string(),
        )?;
        // A root that lists the key comes before the key itself, so that a pin gets the root.
        let behind = authorities.iter().filter(|seen| seen.signers().contains(&key));
        let seen = behind.min_by_key(|seen| seen.key_list().is_none()).expect("it is among them");
        // A machine that has seen no list could be given one from before a revocation.
        let own = |pinned: &&Pinned| {
            pinned.name.as_deref() == Some(name) && pinned.key.as_ref() == Some(&seen.root)
        };
        let floor = self.pins().iter().find(own).and_then(|pinned| pinned.key_list);
        if let Some((offered, floor)) = seen.key_list().zip(floor)
            && offered < floor
        {
            let location = source.sibling(&KeyList::file_name(name)).to_string();
            return Err(Error::Index {
                location,
                fault: IndexFault::Stale { offered, seen: floor },
            });
        }
        Ok(Signer { key, root: seen.root.clone(), key_list: seen.key_list() })
    }

    fn read_signed(&self, source: &Location) -> Result<Signed> {
        let bytes = self.fetcher.read(source, "an index or a key list", limits::INDEX, None)?;
        let signature = self
            .signature(source)
            .or_else(|error| self.next_signature(source).map_err(|_| error))?;
        Ok(Signed { bytes, signature })
    }

    fn next_signature(&self, source: &Location) -> Result<Vec<u8>> {
        let next = source.sibling(&Signed::next_signature_name(&source.file_name()));
        self.fetcher.read(&next, "a signature", limits::SMALL_FILE, None)
    }

    /// Applies `check` to a file and its signature. The publisher may have been replacing the two,
    /// so after a failure the signature that is about to take its place is tried, then both anew.
    fn settle<T>(
        &self,
        source: &Location,
        first: Signed,
        check: impl Fn(&Signed) -> Result<T>,
    ) -> Result<(Signed, T)> {
        let failure = match check(&first) {
            Ok(found) => return Ok((first, found)),
            Err(failure) => failure,
        };
        log::debug!("looking again, because {}", failure.message());
        let passes = |signed: Result<Signed>| {
            signed.and_then(|signed| check(&signed).map(|found| (signed, found)))
        };
        passes(self.next_signature(source).map(|signature| Signed { signature, ..first }))
            .or_else(|_| passes(self.read_signed(source)))
            .map_err(|_| failure)
    }

    /// Applies `step` to `seen` and, with `record`, to what is stored.
    fn accept(
        &self,
        seen: &mut Seen,
        source: &Location,
        record: bool,
        step: impl Fn(&mut Seen) -> Result<(), IndexFault>,
    ) -> Result<()> {
        let step = |seen: &mut Seen| {
            step(seen).map_err(|fault| Error::Index { location: source.to_string(), fault })
        };
        let before = seen.clone();
        step(seen)?;
        if !record || *seen == before {
            return Ok(());
        }
        match self.publishers.record(seen, self.reporter, step) {
            Err(refused @ Error::Index { .. }) => return Err(refused),
            Err(error) => self.reporter.warn(format_args!(
                "{source} was not recorded, so an older copy would be accepted: {error}"
            )),
            Ok(()) => {}
        }
        Ok(())
    }

    /// The release that the request asks `catalog` for, by its version or its channel.
    pub(super) fn select<'c>(&self, catalog: &'c Catalog) -> Result<&'c Listing> {
        let index = &catalog.index;
        let selected = match &self.request.version {
            Some(version) => {
                index.listing(version).ok_or_else(|| IndexFault::NoVersion(version.to_string()))
            }
            None => index.check_fresh().and_then(|()| index.head(self.channel())),
        };
        selected.map_err(|fault| catalog.fault(fault))
    }

    pub(super) fn offer(&self, record: bool) -> Result<Offer> {
        let old = self
            .request
            .chosen
            .as_ref()
            .ok_or(Error::InvalidLocation { reason: "no bundle is pinned" })?;
        // A pin that names a manifest moves to the index beside it.
        let file = old.location.file_name();
        let origin =
            match old.name.as_deref().or(manifest::parse_file_name(&file).map(|(name, ..)| name)) {
                _ if is_index(&old.location) => self.locate(&old.location)?,
                Some(name) => match old.location.sibling(&Index::file_name(name)) {
                    Location::Oci(oci) => {
                        Location::Oci(crate::location::Oci { reference: None, ..oci })
                    }
                    origin => origin,
                },
                None => {
                    return Err(Error::NotFound {
                        location: old.location.sibling("NAME.index").to_string(),
                    });
                }
            };
        let catalog = self.catalog(&origin, record)?;
        let current = old
            .digests
            .values()
            .find_map(|digest| catalog.index.find(*digest))
            .map(|(listing, ..)| listing);
        let withdrawn = current.and_then(|listing| listing.withdrawn.clone());
        let head = self
            .select(&catalog)
            .inspect_err(|_| self.warn_if_withdrawn(&catalog.index.name, current))?;
        let pinned = catalog.pin(head, self.channel());

        // What a stolen key signed holds nothing back.
        let is_discredited = old.signed_by.as_ref().is_some_and(|id| catalog.seen.has_revoked(id));
        let is_changed = |(platform, digest): (&String, &Digest)| {
            pinned.digests.get(platform).is_some_and(|new| new != digest)
        };
        let version = old.semver().or(current.map(|listing| listing.version.clone()));
        let Some(version) =
            version.filter(|_| withdrawn.is_none() && !self.request.allow_downgrade)
        else {
            return Ok(Offer { pinned, withdrawn, older: None });
        };
        match (head.version.cmp_precedence(&version), current) {
            (order, Some(listing)) if order.is_lt() => Ok(Offer {
                pinned: catalog.pin(listing, self.channel()),
                withdrawn,
                older: pinned.version,
            }),
            (order, _)
                if !is_discredited
                    && (order.is_lt() || order.is_eq() && old.digests.iter().any(is_changed)) =>
            {
                Err(Error::Rollback {
                    location: catalog.source.to_string(),
                    name: catalog.index.name.clone(),
                    offered: head.version.to_string(),
                    newest: version.to_string(),
                })
            }
            _ => {
                if old.digest().is_some() {
                    head.build(&host_platform()).map_err(|fault| catalog.fault(fault))?;
                }
                Ok(Offer { pinned, withdrawn, older: None })
            }
        }
    }

    fn warn_if_withdrawn(&self, name: &str, listing: Option<&Listing>) {
        if let Some(Listing { version, withdrawn: Some(reason), .. }) = listing {
            self.reporter
                .warn(format_args!("{name} {version} was withdrawn by its publisher: {reason}"));
        }
    }
}
