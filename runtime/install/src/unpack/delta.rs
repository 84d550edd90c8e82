//! Makes a release out of an installed one and a delta: what `zstd --patch-from` makes of their tars.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::plan::Plan;
use super::tree::Tree;
use crate::error::{Error, IoContext, Result};
use crate::manifest::{Manifest, layout};
use crate::{Digest, limits};

/// The tar of the bundle whose files are in `root`. Its manifest fixes every other byte.
fn tar_of(manifest: &Manifest, root: &Path) -> Result<Vec<u8>> {
    let mut tar = Vec::with_capacity(manifest.archive.tar_size as usize);
    for entry in &manifest.entries {
        tar.extend(layout::header(entry));
        if entry.size() > 0 {
            let path = root.join(&entry.path);
            let read =
                File::open(&path).and_then(|file| file.take(entry.size()).read_to_end(&mut tar));
            read.doing("read", &path)?;
        }
        tar.resize(tar.len().next_multiple_of(layout::BLOCK as usize), 0);
    }
    tar.resize(tar.len() + layout::ENDING as usize, 0);
    if Digest::of(&tar) != manifest.archive.tar_sha256 {
        return Err(Error::Damaged { path: root.to_owned(), problem: "was changed" });
    }
    Ok(tar)
}

/// Whether a delta may lead from `old` to `new`. Both their tars are held in memory.
pub(crate) fn fits(old: &Manifest, new: &Manifest) -> bool {
    [old, new].iter().all(|manifest| (1..=limits::DELTA).contains(&manifest.archive.tar_size))
}

/// Makes the directory `to` with the files of `new`, from the bundle `old` in `root` and from
/// `delta`, whose digest has been checked. Directories get the mode `dir_mode`.
pub fn apply(
    new: &Manifest,
    (old, root): (&Manifest, &Path),
    delta: &[u8],
    to: &Path,
    dir_mode: u32,
) -> Result<()> {
    let (old_tar, tree) =
        (tar_of(old, root)?, Tree::lay_out(to.to_owned(), &new.entries, dir_mode)?);
    let mut decoder =
        zstd::Decoder::with_ref_prefix(delta, &old_tar).doing("unpack into", tree.root())?;
    decoder.window_log_max(limits::DELTA.ilog2() + 1).doing("unpack into", tree.root())?;
    super::unpack_tar(&Plan::new(new), decoder, &tree)
}
