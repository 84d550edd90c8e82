//! Changes the list of release keys that a root key vouches for.

use hrx_install::index::{Index, KeyList, Signed};
use hrx_install::{Digest, PublicKey};
use hrx_tools::terminal;

use super::PublishError;
use super::site::{Site, Successor};
use crate::release::keys::Signer;

/// Reads a key list, which its own root must have signed, and which must be `root`'s if one is given.
pub fn check(site: &Site, signed: &Signed, root: Option<&PublicKey>) -> crate::Result<KeyList> {
    let list = KeyList::parse(&signed.bytes, &format!("the key list in {site}"))?;
    let root = root.unwrap_or(&list.root);
    if list.root != *root
        || list.name != site.name
        || signed.signer(std::slice::from_ref(root), "").is_err()
    {
        return Err(PublishError::OtherRoot { site: site.to_string(), id: root.id() }.into());
    }
    Ok(list)
}

/// Adds and revokes keys, and gives the list that results.
pub fn change_keys(
    site: &Site,
    root: &Signer,
    add: &[PublicKey],
    revoke: &[String],
) -> crate::Result<KeyList> {
    let index = site.read(&Index::file_name(&site.name))?;
    let index_key = index.as_ref().and_then(Signed::key_id);
    let mut list = KeyList::new(&site.name, root.key.clone());
    site.change(&KeyList::file_name(&site.name), |current, rivals| {
        let old = current.map(|signed| check(site, signed, Some(&root.key))).transpose()?;
        if old.is_none() && index.is_none() && !revoke.is_empty() {
            let (site, title) = (site.to_string(), site.name.clone());
            return Err(PublishError::NotListed { site, title }.into());
        }
        list = old.clone().unwrap_or_else(|| KeyList::new(&site.name, root.key.clone()));
        for rival in rivals.iter().filter_map(|signed| check(site, signed, Some(&root.key)).ok()) {
            (list.sequence, list.last_index) =
                (list.sequence.max(rival.sequence), rival.last_index.or(list.last_index));
            rival.valid.into_iter().for_each(|key| insert(&mut list.valid, key));
            rival.revoked.into_iter().for_each(|key| insert(&mut list.revoked, key));
        }
        for text in revoke {
            let key = named_key(&list, text)?;
            if key == root.key {
                return Err(PublishError::Key {
                    id: key.id(),
                    problem: "is the root, which cannot revoke itself",
                }
                .into());
            }
            if index_key == Some(key.id()) {
                list.last_index = index.as_ref().map(|index| Digest::of(&index.bytes));
            }
            insert(&mut list.revoked, key);
        }
        if let Some(key) = add.iter().find(|key| list.revoked.contains(key)) {
            return Err(PublishError::Key {
                id: key.id(),
                problem: "is revoked, and that is for good",
            }
            .into());
        }
        add.iter()
            .filter(|key| **key != root.key)
            .for_each(|key| insert(&mut list.valid, key.clone()));
        list.valid.retain(|key| !list.revoked.contains(key));
        if old.as_ref() == Some(&list) || old.is_none() && add.is_empty() && revoke.is_empty() {
            return Ok(None);
        }
        list.sequence += 1;
        let bytes = list.to_bytes();
        KeyList::parse(&bytes, "the new key list")?;
        let signature =
            root.sign(&bytes, &format!("keys of {}, number {}", list.name, list.sequence))?;
        Ok(Some(Successor { signed: Signed { bytes, signature }, sequence: list.sequence }))
    })?;
    if let Some(id) = index_key.filter(|id| list.signers().iter().all(|key| key.id() != *id)) {
        terminal::warn(format_args!(
            "the index is signed by key {id}, so clients of this root refuse it for now\n\
             hint: check that it lists only your releases, then publish the newest one again with a valid key"
        ));
    }
    Ok(list)
}

fn insert(keys: &mut Vec<PublicKey>, key: PublicKey) {
    if !keys.contains(&key) {
        keys.push(key);
    }
}

/// The key that `text` is or names, or whose id it is.
fn named_key(list: &KeyList, text: &str) -> crate::Result<PublicKey> {
    // minisign drops an id's leading zeros.
    let Ok(id) = u64::from_str_radix(text.trim(), 16).map(|id| format!("{id:016X}")) else {
        return Ok(PublicKey::from_text_or_file(text)?);
    };
    let known =
        list.valid.iter().chain(&list.revoked).chain([&list.root]).find(|key| key.id() == id);
    Ok(known.cloned().ok_or(PublishError::Key { id, problem: "is not in the list" })?)
}
