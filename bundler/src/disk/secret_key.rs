//! Recognises signing keys, so that none is published by mistake.

use std::fs;
use std::path::Path;

/// Whether a file is a minisign secret key, with a password or without.
pub fn is_secret_key(path: &Path) -> bool {
    if !path.metadata().is_ok_and(|found| found.len() < 2048) {
        return false;
    }
    let text = fs::read_to_string(path).unwrap_or_default();
    // The base64 of the algorithms' names, with which every such key starts.
    let key = text.lines().nth(1).unwrap_or_default();
    text.contains("untrusted comment:")
        && (key.starts_with("RWRTY0Iy") || key.starts_with("RWQAAEIy"))
}
