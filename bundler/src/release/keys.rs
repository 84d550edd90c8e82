//! Makes minisign keys, and signs manifests with them.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use hrx_install::error::IoContext;
use hrx_install::files::{read_limited, replace};
use hrx_install::manifest::Manifest;
use hrx_install::{limits, text};
use minisign::{KeyPair, SecretKey, SecretKeyBox};

const PASSWORD: &str = "HRX_KEY_PASSWORD";

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error(transparent)]
    Runtime(#[from] hrx_install::Error),
    #[error("{} exists already, and a key is never overwritten\nhint: choose another path, or move that file away", .0.display())]
    Exists(PathBuf),
    #[error("cannot ask for the password of {}: {source}\nhint: set {PASSWORD}, or run this in a terminal", path.display())]
    NoPrompt { path: PathBuf, source: io::Error },
    #[error("the two passwords for {} differ\nhint: run the command again", .0.display())]
    PasswordsDiffer(PathBuf),
    #[error("the password for {} is empty\nhint: give one, or pass `--no-password`", .0.display())]
    EmptyPassword(PathBuf),
    #[error("the password does not open {}\nhint: check what was typed, or {PASSWORD}", .0.display())]
    WrongPassword(PathBuf),
    #[error("{} is not a whole minisign secret key\nhint: give the file that `keygen --secret` or `minisign -G` wrote", .0.display())]
    NotSecret(PathBuf),
    #[error("minisign failed on {}: {source}\nhint: check that the system has a source of random numbers and 1 GiB of free memory", path.display())]
    Minisign { path: PathBuf, source: minisign::PError },
}

impl crate::error::UserError for KeyError {}

/// Writes a new key pair. If either file cannot be written, neither is left.
pub fn generate(
    secret: &Path,
    public: &Path,
    encrypt: bool,
) -> Result<hrx_install::PublicKey, KeyError> {
    if let Some(taken) =
        [secret, public].into_iter().find(|path| fs::symlink_metadata(path).is_ok())
    {
        return Err(KeyError::Exists(taken.to_owned()));
    }
    let failed = |source| KeyError::Minisign { path: secret.to_owned(), source };
    let pair = match encrypt {
        true => KeyPair::generate_encrypted_keypair(Some(new_password(secret)?)),
        false => KeyPair::generate_unencrypted_keypair(),
    };
    let pair = pair.map_err(failed)?;
    let comment = if encrypt {
        "minisign encrypted secret key"
    } else {
        "minisign secret key, not encrypted"
    };
    let public_text = pair.pk.to_box().map_err(failed)?.into_string();
    write_new(secret, &pair.sk.to_box(Some(comment)).map_err(failed)?.into_string(), 0o600)?;
    write_new(public, &public_text, 0o666).inspect_err(|_| _ = fs::remove_file(secret))?;
    Ok(public_text.parse()?)
}

fn write_new(path: &Path, text: &str, mode: u32) -> hrx_install::Result<()> {
    let mut file = OpenOptions::new()
        .write(true)
        .create_new(true)
        .mode(mode)
        .open(path)
        .doing("create", path)?;
    let written = file.write_all(text.as_bytes()).and_then(|()| file.sync_all());
    written.inspect_err(|_| _ = fs::remove_file(path)).doing("write", path)
}

/// A secret key that has been opened.
pub struct Signer {
    path: PathBuf,
    secret: SecretKey,
    public: minisign::PublicKey,
    /// The key as clients know it.
    pub key: hrx_install::PublicKey,
}

impl Signer {
    /// Opens the key at `path`, and asks for its password if it has one.
    pub fn open(path: &Path) -> Result<Self, KeyError> {
        let secret = open(path)?;
        let public = minisign::PublicKey::from_secret_key(&secret)
            .map_err(|_| KeyError::NotSecret(path.to_owned()))?;
        Ok(Self { path: path.to_owned(), key: public.to_base64().parse()?, secret, public })
    }

    /// Signs `bytes`. `minisign -V` shows `comment`, and the signature covers it.
    pub fn sign(&self, bytes: &[u8], comment: &str) -> Result<Vec<u8>, KeyError> {
        // Given the public half, minisign checks its own signature, which shows up a damaged key.
        let signature = minisign::sign(
            Some(&self.public),
            &self.secret,
            bytes,
            Some(comment),
            Some("signature from hrx-bundle"),
        );
        Ok(signature
            .map_err(|_| KeyError::NotSecret(self.path.clone()))?
            .into_string()
            .into_bytes())
    }

    /// Signs `bytes`, which hold `manifest`.
    pub fn sign_manifest(&self, bytes: &[u8], manifest: &Manifest) -> Result<Vec<u8>, KeyError> {
        let Manifest { name, version, platform, .. } = manifest;
        self.sign(bytes, &format!("name:{name} version:{version} platform:{platform}"))
    }
}

/// Signs the manifest at `path`, and gives the signature's path.
pub fn sign(path: &Path, secret: &Path) -> Result<PathBuf, KeyError> {
    let bytes = read_limited(path, "a manifest", limits::MANIFEST)?;
    let manifest = Manifest::parse(&bytes, &path.display().to_string())?;
    let target = path.with_added_extension("minisig");
    replace(&target, &Signer::open(secret)?.sign_manifest(&bytes, &manifest)?)?;
    Ok(target)
}

fn open(path: &Path) -> Result<SecretKey, KeyError> {
    let not_secret = || KeyError::NotSecret(path.to_owned());
    let bytes = match read_limited(path, "a key", limits::SMALL_FILE) {
        Err(hrx_install::Error::NotFound { .. }) => fs::read(path).doing("read", path)?,
        bytes => bytes?,
    };
    let text = text::decode(&bytes).ok_or_else(not_secret)?;
    let line = text.split_whitespace().next_back().ok_or_else(not_secret)?;
    // Not through a box: `minisign -G -W` leaves the checksum empty, which the crate's box refuses.
    let key = BASE64_STANDARD
        .decode(line)
        .ok()
        .and_then(|bytes| SecretKey::from_bytes(&bytes).ok())
        .ok_or_else(not_secret)?;
    if !key.is_encrypted() {
        return Ok(key);
    }
    let password = password(path, "Password: ")?;
    SecretKeyBox::from(format!("\n{line}\n")).into_secret_key(Some(password)).map_err(|error| {
        match error.kind() {
            minisign::ErrorKind::Verify => KeyError::WrongPassword(path.to_owned()),
            _ => not_secret(),
        }
    })
}

fn password(key: &Path, prompt: &str) -> Result<String, KeyError> {
    match std::env::var(PASSWORD) {
        // A line end comes from how the secret was stored; no prompt could have taken one.
        Ok(password) => Ok(password.trim_end_matches(['\r', '\n']).to_owned()),
        Err(_) => rpassword::prompt_password(prompt)
            .map_err(|source| KeyError::NoPrompt { path: key.to_owned(), source }),
    }
}

fn new_password(key: &Path) -> Result<String, KeyError> {
    let first = password(key, "Password for the new key: ")?;
    if first.is_empty() {
        Err(KeyError::EmptyPassword(key.to_owned()))
    } else if first != password(key, "The same again: ")? {
        Err(KeyError::PasswordsDiffer(key.to_owned()))
    } else {
        Ok(first)
    }
}
