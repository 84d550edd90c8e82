//! What a release may not exceed. `docs/formats.md` lists the same numbers.

/// Bytes in a manifest.
pub const MANIFEST: u64 = 32 << 20;
/// Bytes in an index, a key list or a pin.
pub const INDEX: u64 = 8 << 20;
/// The highest sequence number: the last integer that every JSON reader holds exactly.
pub const SEQUENCE: u64 = (1 << 53) - 1;
/// Keys in a key list, valid and revoked together.
pub const KEYS: usize = 1000;
/// Bytes in the reason for a withdrawal.
pub const REASON: usize = 1000;
/// Bytes in a signature or a key.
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
/// Bytes in the tar that a delta starts from, and in the one that it makes.
pub const DELTA: u64 = 1 << 30;
