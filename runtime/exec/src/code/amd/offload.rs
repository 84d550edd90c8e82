//! Clang offload bundles, which hold a code object for each of several GPUs.
//!
//! A HIP library's `.hip_fatbin` section is one bundle for each of its source files, with zeros
//! between them, so a run of bundles is read as one.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use flate2::bufread::ZlibDecoder;

use super::hsaco::Hsaco;
use super::targets::{TARGETS, Target};
use super::{ImageError, MAX_LOADED_BYTES, Result, Row, at_most, slice};

const MAGIC: &[u8] = b"__CLANG_OFFLOAD_BUNDLE__";
const COMPRESSED_MAGIC: &[u8] = b"CCOB";
const MAX_OBJECTS: usize = 1 << 16;
const MAX_ID_BYTES: u64 = 1024;

/// The code objects of one or more bundles.
pub struct Offload<'a> {
    bundles: Vec<Cow<'a, [u8]>>,
    objects: Vec<Object>,
    /// The total size of the bundles that were compressed.
    unpacked_bytes: u64,
}

struct Object {
    /// A processor and its features, such as `gfx942:xnack-`.
    target: String,
    bundle: usize,
    range: Range<usize>,
}

fn malformed(cause: impl Into<String>) -> ImageError {
    ImageError::Bundle { cause: cause.into() }
}

impl<'a> Offload<'a> {
    /// `None` means that the bytes are no bundle.
    pub fn parse(bytes: &'a [u8]) -> Result<Option<Self>> {
        if !bytes.starts_with(MAGIC) && !bytes.starts_with(COMPRESSED_MAGIC) {
            return Ok(None);
        }
        let mut offload = Self { bundles: Vec::new(), objects: Vec::new(), unpacked_bytes: 0 };
        let mut rest = bytes;
        while let Some(start) = rest.iter().position(|byte| *byte != 0) {
            rest = &rest[start..];
            let len = if rest.starts_with(COMPRESSED_MAGIC) {
                let (len, bundle) = offload.decompress(rest)?;
                offload.add(bundle.into())?;
                len
            } else {
                offload.add(rest.into())?
            };
            rest = &rest[len..];
        }
        if offload.objects.is_empty() {
            return Err(malformed("it holds no code for an AMD GPU"));
        }
        Ok(Some(offload))
    }

    /// The length of the compressed bundle that `bytes` start with, and what it holds.
    fn decompress(&mut self, bytes: &[u8]) -> Result<(usize, Vec<u8>)> {
        let header = Row(slice(bytes, 0, 32, "bundle's header")?);
        // Each header ends with eight bytes of an MD5, which Clang does not check either.
        let (start, len, size) = match header.u16(4) {
            1 => (20, bytes.len() as u64, header.u32(8).into()),
            2 => (24, header.u32(8).into(), header.u32(12).into()),
            3 => (32, header.u64(8), header.u64(16)),
            found => {
                return Err(malformed(format!(
                    "its header is version {found}, and hrx reads 1 to 3"
                )));
            }
        };
        self.unpacked_bytes = self.unpacked_bytes.saturating_add(size);
        at_most(self.unpacked_bytes, MAX_LOADED_BYTES, "unpacked bundle")?;
        let packed = slice(bytes, start, len.saturating_sub(start), "compressed bundle")?;
        let (mut bundle, mut unread) = (Vec::new(), packed);
        match header.u16(6) {
            0 => ZlibDecoder::new(&mut unread).take(size + 1).read_to_end(&mut bundle),
            1 => zstd::Decoder::with_buffer(&mut unread).and_then(|mut decoder| {
                // Clang's window spans the bundle, so that its code objects share their bytes.
                decoder.window_log_max(MAX_LOADED_BYTES.ilog2())?;
                decoder.single_frame().take(size + 1).read_to_end(&mut bundle)
            }),
            method => return Err(malformed(format!("compression method {method} is unknown"))),
        }
        .map_err(|error| malformed(error.to_string()))?;
        if bundle.len() as u64 != size {
            return Err(malformed(format!(
                "it does not unpack to the {size} bytes that it states"
            )));
        }
        // Version 1 states no length, so it ends where its stream does, and another may follow.
        let after = if header.u16(4) == 1 { unread.len() } else { 0 };
        Ok((start as usize + packed.len() - after, bundle))
    }

    /// Adds the bundle that `bytes` start with, and returns its length.
    fn add(&mut self, bytes: Cow<'a, [u8]>) -> Result<usize> {
        if !bytes.starts_with(MAGIC) {
            return Err(malformed("it holds bytes that belong to no bundle"));
        }
        let count = Row(slice(&bytes, 0, 32, "bundle's header")?).u64(24);
        let (mut at, mut end) = (32, 32);
        for _ in 0..count {
            let row = Row(slice(&bytes, at, 24, "bundle's table")?);
            let (offset, size, id_bytes) = (row.u64(0), row.u64(8), row.u64(16));
            at_most(id_bytes, MAX_ID_BYTES, "name of a target")?;
            let id = String::from_utf8_lossy(slice(&bytes, at + 24, id_bytes, "bundle's table")?);
            slice(&bytes, offset, size, "bundled code object")?;
            at += 24 + id_bytes;
            end = end.max(at).max(offset + size);
            let Some((_, target)) = id.split_once("-amdgcn-amd-amdhsa-") else { continue };
            if self.objects.len() == MAX_OBJECTS {
                return Err(malformed(format!("it has more than {MAX_OBJECTS} code objects")));
            }
            let object = Object {
                target: target.trim_start_matches('-').escape_debug().to_string(),
                bundle: self.bundles.len(),
                range: offset as usize..(offset + size) as usize,
            };
            // Objects that share their bytes would let a small file be read many times over.
            let last = self.objects.last().filter(|last| last.bundle == object.bundle);
            if last.is_some_and(|last| last.range.end > object.range.start) {
                return Err(ImageError::Overlap { parts: "code objects" });
            }
            self.objects.push(object);
        }
        self.bundles.push(bytes);
        Ok(end as usize)
    }

    /// Each code object with its target.
    pub fn objects(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let bytes = |object: &Object| &self.bundles[object.bundle][object.range.clone()];
        self.objects.iter().map(move |object| (&*object.target, bytes(object)))
    }

    /// Finds the kernel called `entry`, or the only one.
    pub fn kernel(&self, entry: Option<&str>) -> Result<Builds<'_>> {
        let mut kernels = BTreeMap::<String, BTreeMap<_, _>>::new();
        for (target, object) in self.objects() {
            for name in Hsaco::names(object)? {
                kernels.entry(name).or_default().entry(target).or_insert(object);
            }
        }
        let index = super::choose(kernels.keys().map(String::as_str), entry)?;
        let (name, objects) = kernels.into_iter().nth(index).expect("it was chosen from these");
        Ok(Builds { name, objects })
    }
}

/// One kernel, built for one or more targets.
pub struct Builds<'a> {
    name: String,
    objects: BTreeMap<&'a str, &'a [u8]>,
}

impl<'a> Builds<'a> {
    /// The targets, sorted.
    pub fn targets(&self) -> Vec<&'a str> {
        self.objects.keys().copied().collect()
    }

    /// The build that suits a GPU best, if any does: its own before a generic one, and code that
    /// does not expect page faults to be retried before code that does.
    pub fn best_for(&self, gpu: &Target) -> Option<Result<Hsaco<'a>>> {
        let processor = |target: &'a str| target.split(':').next().unwrap_or_default();
        let fits = |target: &&'a str| gpu.runs(processor(target)) && !target.contains(":sramecc-");
        let rank = |target: &&'a str| (processor(target) != gpu.name, target.contains(":xnack+"));
        let best = self.targets().into_iter().filter(fits).min_by_key(rank)?;
        Some(Hsaco::parse(self.objects[best], Some(&self.name)))
    }

    /// A build to describe the kernel by, where there is no device to choose one.
    pub fn any(&self) -> Result<Hsaco<'a>> {
        let first = || Hsaco::parse(self.objects[self.targets()[0]], Some(&self.name));
        TARGETS.iter().find_map(|gpu| self.best_for(gpu)).unwrap_or_else(first)
    }
}
