//! `NAME.keys`: the release keys that a publisher's root key vouches for.

use serde::{Deserialize, Serialize};

use super::FORMAT;
use crate::Digest;
use crate::error::Result;
use crate::limits;
use crate::trust::PublicKey;

/// The keys that may sign one bundle's index and manifests, signed by the publisher's root key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct KeyList {
    /// The format's number.
    pub format: u64,
    /// The bundle's name.
    pub name: String,
    /// Grows with each change, so that a client can tell an old copy from a new one.
    pub sequence: u64,
    /// The root key, which signs this file.
    pub root: PublicKey,
    /// The release keys that are valid.
    pub valid: Vec<PublicKey>,
    /// The release keys that have been revoked.
    pub revoked: Vec<PublicKey>,
    /// The digest that the index had when the key that signed it was revoked. The publisher may
    /// carry on from that index and no other. Clients take no notice of it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_index: Option<Digest>,
}

impl KeyList {
    /// A list with no release keys, which has not been published.
    pub fn new(name: &str, root: PublicKey) -> Self {
        Self {
            format: FORMAT,
            name: name.to_owned(),
            sequence: 0,
            root,
            valid: Vec::new(),
            revoked: Vec::new(),
            last_index: None,
        }
    }

    /// The name of the file that holds the key list of the bundle `name`.
    pub fn file_name(name: &str) -> String {
        format!("{name}.keys")
    }

    /// Reads and checks the key list in `bytes`. Errors name `location`.
    pub fn parse(bytes: &[u8], location: &str) -> Result<Self> {
        super::parse(bytes, location, Self::check)
    }

    /// The bytes that are published.
    pub fn to_bytes(&self) -> Vec<u8> {
        super::to_bytes(self)
    }

    /// The keys that may sign now: the valid release keys, and the root itself.
    pub fn signers(&self) -> Vec<PublicKey> {
        self.valid.iter().chain([&self.root]).cloned().collect()
    }

    fn check(&self) -> Result<(), String> {
        super::check_head(&self.name, self.sequence)?;
        if self.valid.len() + self.revoked.len() > limits::KEYS {
            return Err(format!("it holds more than the limit of {} keys", limits::KEYS));
        }
        match self.signers().iter().find(|key| self.revoked.contains(key)) {
            Some(key) => Err(format!("key {} is both in use and revoked", key.id())),
            None => Ok(()),
        }
    }
}
