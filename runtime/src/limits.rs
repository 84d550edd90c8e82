//! What a release may not exceed. `docs/formats.md` lists the same numbers.

/// Bytes in a manifest.
pub const MANIFEST: u64 = 32 << 20;
/// Bytes in a signature, a key or a pin.
pub const SMALL_FILE: u64 = 16 << 10;
/// Bytes of tar in one frame.
pub const FRAME: u64 = 16 << 20;
/// Compressed bytes in one frame: zstd grows incompressible data by under 1/128.
pub const PACKED_FRAME: u64 = FRAME + FRAME / 128;
/// Items in any list of a manifest: entries, frames, libraries.
pub const ITEMS: usize = 100_000;
/// Levels of JSON nesting in a manifest.
pub const NESTING: usize = 32;
/// Components in a path.
pub const DEPTH: usize = 64;
/// Bytes in a path or a link's target.
pub const PATH: usize = 1024;
/// Bytes in a bundle's files together.
pub const UNPACKED: u64 = 256 << 30;
/// Bytes in a schema 1 archive, and in its files together. That schema declares no sizes.
pub const SCHEMA1: u64 = 4 << 30;
