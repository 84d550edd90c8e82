//! Whether a device runs an image.

use super::instance::Device;
use crate::artifact::Artifact;
use crate::code::amd::offload::Offload;
use crate::code::amd::targets::Target;
use crate::code::amd::{self, analysis::refusal, hsaco::Hsaco};
use crate::error::{Error, Result};
use crate::types::format::Format;

fn wrong_target(compiled: &str, device: &Device) -> Error {
    Error::WrongTarget { compiled: compiled.to_owned(), device: device.engine.target.clone() }
}

/// Parses an artifact that must be in `format`, and built for `device`.
pub fn for_device<'a, T>(
    artifact: &'a Artifact,
    format: Format,
    device: &Device,
    parse: impl FnOnce(&'a [u8], Option<&'a str>) -> amd::Result<T>,
    target: impl FnOnce(&T) -> &String,
) -> Result<T> {
    let (report, code) = (artifact.report(), artifact.code());
    if artifact.format() != format {
        return Err(wrong_target(&report.target, device));
    }
    let image =
        parse(code, Some(&report.signature.entry)).map_err(|error| refusal(error, format, code))?;
    let (own, target) = (&device.engine.target, target(&image));
    if target == own || Target::named(own).is_some_and(|gpu| gpu.runs(target)) {
        Ok(image)
    } else {
        Err(wrong_target(target, device))
    }
}

/// Hands `load` the artifact's code for a GPU: its code object, or the right one of its bundle.
pub fn with_code_object<T>(
    artifact: &Artifact,
    device: &Device,
    gpu: &Target,
    load: impl FnOnce(&Hsaco) -> Result<T>,
) -> Result<T> {
    let (code, entry) = (artifact.code(), &artifact.report().signature.entry);
    let refuse = |error| refusal(error, Format::Hsaco, code);
    let offload = Offload::parse(code).map_err(refuse)?;
    let mut bundled = None;
    if let Some(offload) = &offload {
        let builds = offload.kernel(Some(entry)).map_err(refuse)?;
        let none = || wrong_target(&builds.targets().join(", "), device);
        bundled = Some(builds.best_for(gpu).ok_or_else(none)?);
    }
    let parse = |code, entry| bundled.unwrap_or_else(|| Hsaco::parse(code, entry));
    load(&for_device(artifact, Format::Hsaco, device, parse, |image| &image.target)?)
}
