//! Why something cannot be published.

use hrx_install::Digest;

#[derive(Debug, thiserror::Error)]
pub enum PublishError {
    #[error(
        "releases cannot be written to {0}\nhint: give a directory, and copy that to the host afterwards; or give oci://HOST/REPO, with no tag"
    )]
    NotASite(String),
    #[error(
        "{site} holds the bundle {other}, and a repository can hold only one\nhint: publish {name} to a repository of its own"
    )]
    OtherBundle { site: String, other: String, name: String },
    #[error(
        "{0} is in the format of hrx-rs, which has no name or version to list\nhint: pack its files with `hrx-bundle pack`"
    )]
    Schema1(String),
    #[error(
        "{title} for {platform} is published already, with other bytes\n  published {published}\n  offered   {offered}\nhint: give the new release a new version"
    )]
    Replaced { title: String, platform: String, published: Digest, offered: Digest },
    #[error(
        "{0} is there already, with other bytes\nhint: give the new release a new version; if that was never published, remove it"
    )]
    Occupied(String),
    #[error(
        "{title} differs only after its `+` from {listed}, which is published\nhint: give the new release a new version"
    )]
    SameVersion { title: String, listed: String },
    #[error(
        "{0} has been withdrawn, so no channel can move to it\nhint: publish the mended release under a new version"
    )]
    Withdrawn(String),
    #[error(
        "{0} is a pre-release, which the stable channel never holds\nhint: name another channel, such as `--channel beta`"
    )]
    PreRelease(String),
    #[error("{site} does not list {title}\nhint: check the name, the version and the place")]
    NotListed { site: String, title: String },
    #[error(
        "no delta can be made from {base}: {reason}\nhint: give --delta-from an earlier release of this bundle for this platform, or leave it out"
    )]
    NoDelta { base: String, reason: &'static str },
    #[error(
        "key {id} {state} in the key list of {site}, so clients would refuse its signature\nhint: sign with a valid key, or add a new one with `hrx-bundle keys`"
    )]
    KeyNotValid { site: String, id: String, state: &'static str },
    #[error(
        "the index in {site} is not signed by this key or by one in its key list: {cause}\nhint: sign with the key that signed it, or list both keys with `hrx-bundle keys`; if the index was tampered with, restore your own copy"
    )]
    ForeignIndex { site: String, cause: String },
    #[error(
        "the index in {0} is signed by a revoked key, and is not the one that was there at the revocation\nhint: whoever has that key may have written it; restore your own copy, and repeat `hrx-bundle keys --revoke` so that it is recorded"
    )]
    StolenIndex(String),
    #[error(
        "the key list in {site} is not signed by the root key {id}\nhint: give the root key that made it; if the list was tampered with, restore your own copy"
    )]
    OtherRoot { site: String, id: String },
    #[error(
        "key {id} {problem}\nhint: make a new key with `hrx-bundle keygen`; this command with neither --add nor --revoke prints the list"
    )]
    Key { id: String, problem: &'static str },
    #[error(
        "others kept changing {0} meanwhile\nhint: run the command again; nothing has been lost"
    )]
    Contended(String),
}

impl crate::error::UserError for PublishError {}
