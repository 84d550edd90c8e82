//! A file together with its minisign signature.

use std::fs;
use std::path::Path;

use crate::error::{Error, IoContext, Result};
use crate::trust::{self, PublicKey};
use crate::{files, limits};

/// The bytes of an index or a key list, and those of its signature. Neither has been checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Signed {
    /// The file.
    pub bytes: Vec<u8>,
    /// Its signature.
    pub signature: Vec<u8>,
}

impl Signed {
    /// The name of the signature of `file`.
    pub fn signature_name(file: &str) -> String {
        format!("{file}.minisig")
    }

    /// The name that a new signature of `file` has while the two are being replaced.
    ///
    /// Two files cannot be replaced in one step. A publisher writes the new signature under this
    /// name, replaces the file, and then renames the signature. Wherever it is interrupted, one
    /// of the two signatures fits the file.
    pub fn next_signature_name(file: &str) -> String {
        format!("{file}.next.minisig")
    }

    /// The id of the key that the signature claims to be from.
    pub fn key_id(&self) -> Option<String> {
        trust::claimed_key_id(&self.signature)
    }

    /// The one of `keys` that signed the file. Errors name `location`.
    pub fn signer(&self, keys: &[PublicKey], location: &str) -> Result<PublicKey> {
        trust::signer(&self.bytes, &self.signature, keys, location)
    }

    /// Reads `file` in `dir`, if it is there, after finishing a replacement that was interrupted.
    /// The caller holds the directory's lock.
    pub fn read_in(dir: &Path, file: &str) -> Result<Option<Self>> {
        finish_replacement(dir, file)?;
        let bytes = match files::read_limited(&dir.join(file), "an index", limits::INDEX) {
            Err(Error::NotFound { .. }) => return Ok(None),
            bytes => bytes?,
        };
        let path = dir.join(Self::signature_name(file));
        let signature = files::read_limited(&path, "a signature", limits::SMALL_FILE)?;
        Ok(Some(Self { bytes, signature }))
    }

    /// Replaces `file` in `dir`, and its signature. The caller holds the directory's lock.
    pub fn write_in(&self, dir: &Path, file: &str) -> Result<()> {
        finish_replacement(dir, file)?;
        let next = dir.join(format!("{file}.next"));
        files::replace(&next, &self.bytes)?;
        files::replace(&dir.join(Self::next_signature_name(file)), &self.signature)?;
        rename(&next, &dir.join(file))?;
        finish_replacement(dir, file)
    }
}

/// Gives a new signature its name if its file is in place, and otherwise removes it.
fn finish_replacement(dir: &Path, file: &str) -> Result<()> {
    let signature = dir.join(Signed::next_signature_name(file));
    if !signature.exists() {
        Ok(())
    } else if dir.join(format!("{file}.next")).exists() {
        fs::remove_file(&signature).doing("remove", &signature)
    } else {
        rename(&signature, &dir.join(Signed::signature_name(file)))
    }
}

fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).doing("write", to)?;
    to.parent().map_or(Ok(()), files::sync)
}
