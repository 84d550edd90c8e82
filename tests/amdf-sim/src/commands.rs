//! The commands of the simulated NPU. The stand-in for libloomc writes them.
//!
//! Real commands are opaque to a loader, so these are the simulator's own. Each is eight words:
//! an opcode, a count, and three DMA descriptors. A descriptor is a 48-bit address between the
//! [`CONTROL_BITS`], which a relocation must leave alone. The array forgets its state between
//! submissions, so each must begin with [`SET_UP`].

/// Prepares `count` columns.
pub const SET_UP: u32 = 0x5e7;
/// Copies `count` words from the first descriptor to the second.
pub const COPY: u32 = 1;
/// As [`COPY`], adding to each word one of the four words at the third descriptor, in turn.
pub const ADD_TABLE: u32 = 2;
/// Multiplies two square bf16 matrices of side `count`, into f32 at the third descriptor.
pub const MATMUL: u32 = 3;
/// What a descriptor holds before its address is patched in.
pub const CONTROL_BITS: u64 = 0xc0de_0000_0000_0002;
/// Commands start at a multiple of this.
pub const INSTRUCTION_ALIGNMENT: u32 = 32768;
