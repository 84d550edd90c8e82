//! Makes the delta between two releases: what `zstd -19 --patch-from` makes of their tars.

use std::fs::File;
use std::io::{self, Write};

use hrx_install::error::IoContext;
use hrx_install::limits;
use hrx_tools::terminal;
use zstd::stream::raw::CParameter;

use super::PublishError;
use crate::release::Release;

const LEVEL: i32 = 19;

/// The delta that leads from `base` to `release`, whose archive has been checked.
pub fn make(base: &Release, release: &Release) -> crate::Result<Vec<u8>> {
    let (old, new) = (&base.manifest, &release.manifest);
    let refuse = |reason| Err(PublishError::NoDelta { base: old.title(), reason }.into());
    if (&old.name, &old.platform, old.schema) != (&new.name, &new.platform, new.schema) {
        return refuse("it is another bundle, or for another platform");
    } else if base.digest == release.digest {
        return refuse("it is the same release");
    } else if old.archive.tar_size.max(new.archive.tar_size) > limits::DELTA {
        return refuse("one of the two unpacks to more than the limit of 1 GiB");
    }
    base.check_archive()?;
    let _spinner = terminal::spinner(format!("Making the delta from {}", old.title()));
    let tar = |release: &Release| {
        File::open(release.archive()).and_then(zstd::decode_all).doing("read", &release.archive())
    };
    Ok(encode(&tar(base)?, &tar(release)?).doing("compress", &release.archive())?)
}

fn encode(old: &[u8], new: &[u8]) -> io::Result<Vec<u8>> {
    let window = (old.len().max(new.len()).ilog2() + 1).clamp(10, 31);
    let mut encoder = zstd::Encoder::with_ref_prefix(Vec::new(), LEVEL, old)?;
    encoder.set_pledged_src_size(Some(new.len() as u64))?;
    encoder.window_log(window)?;
    encoder.long_distance_matching(true)?;
    // The level's own tables reach back only a few megabytes, and a bundle holds many libraries.
    encoder.set_parameter(CParameter::ChainLog((window + 2).min(27)))?;
    encoder.set_parameter(CParameter::HashLog((window + 1).min(25)))?;
    encoder.write_all(new)?;
    encoder.finish()
}
