//! The digest of a value, by which locks and caches tell that it has changed.

use hrx_install::Digest;
use serde::Serialize;

/// The digest of a value's JSON form.
pub fn digest(value: &impl Serialize) -> Digest {
    Digest::of(serde_json::to_vec(value).expect("values are made of strings, numbers and lists"))
}
