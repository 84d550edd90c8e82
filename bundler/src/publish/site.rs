//! The directory or registry that holds one bundle's releases, its index and its key list.

use std::ffi::OsStr;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use hrx_install::digest::hash_file;
use hrx_install::error::IoContext;
use hrx_install::fetch::Fetcher;
use hrx_install::fetch::registry::{Registry, server_of, tag_of};
use hrx_install::index::{Index, Signed};
use hrx_install::location::Location;
use hrx_install::{Digest, Settings, limits};
use hrx_tools::terminal;

use super::{PublishError, oci};
use crate::disk::files;

/// How often a change is made anew because another publisher made one at the same time.
const ATTEMPTS: u64 = 20;

/// A file to publish.
pub struct Blob {
    pub name: String,
    pub digest: Digest,
    pub size: u64,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Bytes(Vec<u8>),
    File(PathBuf),
}

impl Blob {
    pub fn bytes(name: impl Into<String>, bytes: Vec<u8>) -> Self {
        Self {
            name: name.into(),
            digest: Digest::of(&bytes),
            size: bytes.len() as u64,
            content: Content::Bytes(bytes),
        }
    }

    /// A release may be signed again, so its signature may take the place of another.
    fn is_signature(&self) -> bool {
        self.name.ends_with(".minisig")
    }
}

pub struct Site {
    /// The bundle's name.
    pub name: String,
    location: Location,
    place: Place,
}

enum Place {
    Directory(PathBuf),
    Registry(Arc<Registry>),
}

/// A signed file that is to take the place of those that a [`Site::change`] was shown.
pub struct Successor {
    pub signed: Signed,
    pub sequence: u64,
}

impl Site {
    pub fn open(location: &OsStr, name: &str) -> crate::Result<Self> {
        let location = Location::parse(location)?;
        let place = match &location {
            Location::Path(dir) => Place::Directory(dir.clone()),
            Location::Oci(oci) if oci.reference.is_none() => {
                let fetcher = Fetcher::new(&Settings::from_env()?, &terminal::reporter());
                Place::Registry(fetcher.registry(&server_of(&oci.host), &oci.repository)?)
            }
            other => return Err(PublishError::NotASite(other.to_string()).into()),
        };
        Ok(Self { name: name.to_owned(), location, place })
    }

    /// What clients give to `hrx prepare`.
    pub fn index_location(&self) -> String {
        self.location.join(&Index::file_name(&self.name)).address()
    }

    /// Adds the files of a release or a delta. In a registry they are one artifact. Other bytes
    /// under their names are refused, unless the index says that these are the `listed` ones.
    pub fn add(&self, kind: &str, blobs: &[Blob], listed: bool) -> crate::Result<()> {
        let registry = match &self.place {
            Place::Registry(registry) => registry,
            Place::Directory(dir) => {
                return blobs.iter().try_for_each(|blob| add_file(dir, blob, listed));
            }
        };
        let (tag, manifest) = (tag_of(&blobs[0].name), oci::upload(registry, kind, blobs)?);
        match registry.current_artifact(&tag) {
            Err(hrx_install::Error::NotFound { .. }) => {}
            there => {
                let there = there?;
                let differs = |blob: &Blob| there.get(&blob.name) != Some(&blob.digest);
                if !listed && blobs.iter().any(|blob| differs(blob) && !blob.is_signature()) {
                    return Err(PublishError::Occupied(format!("the tag {tag} of {self}")).into());
                }
            }
        }
        Ok(oci::tag(registry, &tag, &manifest)?)
    }

    /// The index or key list `file` as clients see it, if there is one.
    pub fn read(&self, file: &str) -> crate::Result<Option<Signed>> {
        match &self.place {
            Place::Directory(dir) if !dir.exists() => Ok(None),
            Place::Directory(dir) => {
                let _turn = files::lock(&dir.join(format!(".{file}")), file)?;
                Ok(Signed::read_in(dir, file)?)
            }
            Place::Registry(registry) => self.read_tag(registry, &tag_of(file), file),
        }
    }

    /// Replaces the index or key list `file` by what `edit` makes of it, so that no change that
    /// another publisher makes meanwhile is lost.
    ///
    /// `edit` gets the copy that clients see, and any `rivals` that others have written but not yet
    /// put in its place, the newest first. It may be called more than once.
    pub fn change(
        &self,
        file: &str,
        mut edit: impl FnMut(Option<&Signed>, &[Signed]) -> crate::Result<Option<Successor>>,
    ) -> crate::Result<()> {
        let registry = match &self.place {
            Place::Registry(registry) => registry,
            Place::Directory(dir) => {
                let _turn = files::lock(&dir.join(format!(".{file}")), file)?;
                let new = edit(Signed::read_in(dir, file)?.as_ref(), &[])?;
                return Ok(new.map_or(Ok(()), |new| new.signed.write_in(dir, file))?);
            }
        };
        // A registry has neither locks nor a conditional write. So each copy is first given a tag
        // with its sequence number, as a claim, and goes into place only if no other claim has
        // appeared. Of two publishers, at least one sees the other's claim, and merges it.
        let kind = tag_of(file);
        for attempt in 0..ATTEMPTS {
            let before = claims(registry, &kind)?;
            let current = self.read_tag(registry, &kind, file)?;
            let rivals = self.rivals(registry, &before, file, current.as_ref())?;
            let Some(Successor { signed, sequence }) = edit(current.as_ref(), &rivals)? else {
                return Ok(());
            };
            let blobs = [
                Blob::bytes(file, signed.bytes),
                Blob::bytes(Signed::signature_name(file), signed.signature),
            ];
            let (manifest, own) = (
                oci::upload(registry, &kind, &blobs)?,
                format!("{kind}-{sequence}-{:.16}", blobs[0].digest),
            );
            oci::tag(registry, &own, &manifest)?;
            let is_alone =
                || {
                    let now = claims(registry, &kind)?;
                    crate::Result::Ok(now.iter().all(|claim| {
                        claim.0 < sequence || claim.1 == own || before.contains(claim)
                    }))
                };
            if is_alone()? {
                oci::tag(registry, &kind, &manifest)?;
                if is_alone()? {
                    return Ok(());
                }
            }
            log::debug!("another publisher has changed {file} too, so the two changes are merged");
            // A signature is random, so rivals wait for different times.
            let pause = u64::from(blobs[1].digest.as_bytes()[0]) * (attempt + 1);
            std::thread::sleep(Duration::from_millis(pause));
        }
        Err(PublishError::Contended(self.to_string()).into())
    }

    /// The copies that `claims` name and that are not older than `current`, the newest first.
    fn rivals(
        &self,
        registry: &Arc<Registry>,
        claims: &[(u64, String)],
        file: &str,
        current: Option<&Signed>,
    ) -> crate::Result<Vec<Signed>> {
        let sequence = |signed: &Signed| {
            serde_json::from_slice::<serde_json::Value>(&signed.bytes).ok()?["sequence"].as_u64()
        };
        let floor = current.and_then(sequence).unwrap_or(0);
        let mut rivals = Vec::new();
        for (_, tag) in claims.iter().rev().filter(|(sequence, _)| *sequence >= floor) {
            let rival = self.read_tag(registry, tag, file)?;
            rivals.extend(
                rival.filter(|rival| current.is_none_or(|current| current.bytes != rival.bytes)),
            );
        }
        Ok(rivals)
    }

    fn read_tag(
        &self,
        registry: &Arc<Registry>,
        tag: &str,
        file: &str,
    ) -> crate::Result<Option<Signed>> {
        let artifact = match registry.current_artifact(tag) {
            Err(hrx_install::Error::NotFound { .. }) => return Ok(None),
            artifact => artifact?,
        };
        let (Some(bytes), Some(signature)) =
            (artifact.get(file), artifact.get(&Signed::signature_name(file)))
        else {
            let other = artifact.keys().next().and_then(|file| Some(file.rsplit_once('.')?.0));
            let (other, name) =
                (other.unwrap_or("of another program").to_owned(), self.name.clone());
            return Err(PublishError::OtherBundle { site: self.to_string(), other, name }.into());
        };
        Ok(Some(Signed {
            bytes: oci::read(registry, *bytes, limits::INDEX)?,
            signature: oci::read(registry, *signature, limits::SMALL_FILE)?,
        }))
    }
}

impl std::fmt::Display for Site {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.location.fmt(f)
    }
}

/// The tags `KIND-SEQUENCE-DIGEST`, with their sequence numbers, the oldest first.
fn claims(registry: &Registry, kind: &str) -> crate::Result<Vec<(u64, String)>> {
    let claim = |tag: String| {
        Some((tag.strip_prefix(kind)?.strip_prefix('-')?.split_once('-')?.0.parse().ok()?, tag))
    };
    let mut claims: Vec<_> = oci::tags(registry)?.into_iter().filter_map(claim).collect();
    claims.sort();
    Ok(claims)
}

/// Puts `blob` into `dir` in one step.
fn add_file(dir: &Path, blob: &Blob, listed: bool) -> crate::Result<()> {
    let path = dir.join(&blob.name);
    if path.exists() && hash_file(&path)? == blob.digest {
        return Ok(());
    } else if path.exists() && !listed && !blob.is_signature() {
        return Err(PublishError::Occupied(path.display().to_string()).into());
    }
    let mut file = files::temporary_file(dir)?;
    match &blob.content {
        Content::Bytes(bytes) => std::io::copy(&mut &bytes[..], &mut file),
        Content::File(source) => {
            std::io::copy(&mut File::open(source).doing("read", source)?, file.as_file_mut())
        }
    }
    .and_then(|_| file.as_file().sync_all())
    .doing("write", &path)?;
    Ok(files::persist(file, &path)?)
}
