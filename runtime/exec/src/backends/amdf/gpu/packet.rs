//! AQL packets.

use crate::code::amd::targets::Family;

const VENDOR: u32 = 0;
const DISPATCH: u32 = 2;
const BARRIER_AND: u32 = 3;
/// The packet waits for all before it to finish.
const ORDERED: u32 = 1 << 8;
/// Acquire from the whole system first, and release to it afterwards.
const SYSTEM_FENCES: u32 = 2 << 9 | 2 << 11;

/// The size of a launch.
#[derive(Clone, Copy)]
pub struct Shape {
    pub groups: [u32; 3],
    pub workgroup: [u32; 3],
    /// LDS on top of what the kernel declares.
    pub shared_bytes: u32,
}

#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct Packet(pub [u32; 16]);

impl Packet {
    /// The part of a dispatch that depends on the kernel alone.
    pub fn kernel(descriptor: u64, private_bytes: u32, lds_bytes: u32) -> Self {
        let mut packet = Self([0; 16]);
        packet.0[0] = DISPATCH | SYSTEM_FENCES | 3 << 16;
        (packet.0[6], packet.0[7]) = (private_bytes, lds_bytes);
        packet.set(8, descriptor);
        packet
    }

    /// Completes a [`Self::kernel`]. The hardware counts the grid in work-items.
    #[inline]
    pub fn launch(&mut self, shape: Shape, kernargs: u64) {
        let Shape { groups, workgroup: [x, y, z], shared_bytes } = shape;
        self.0[7] += shared_bytes;
        (self.0[1], self.0[2]) = (x | y << 16, z);
        (self.0[3], self.0[4], self.0[5]) = (groups[0] * x, groups[1] * y, groups[2] * z);
        self.set(10, kernargs);
    }

    /// Holds back later packets until earlier ones have finished and the signal, if its address
    /// is not zero, has reached zero.
    #[inline]
    pub fn barrier(signal: u64) -> Self {
        let mut packet = Self([0; 16]);
        packet.0[0] = BARRIER_AND | ORDERED | SYSTEM_FENCES;
        packet.set(2, signal);
        packet
    }

    /// Runs `words` of PM4 commands at `address`, which is below 2^48.
    pub fn indirect(address: u64, words: u32) -> Self {
        const INDIRECT_BUFFER: u32 = 0xc002_3f00;
        const VALID: u32 = 1 << 23;
        let mut packet = Self([0; 16]);
        (packet.0[0], packet.0[1]) = (VENDOR | ORDERED | 1 << 16, INDIRECT_BUFFER);
        packet.set(2, address);
        (packet.0[4], packet.0[5]) = (VALID | words, 10);
        packet
    }

    #[inline]
    pub fn order(&mut self) {
        self.0[0] |= ORDERED;
    }

    /// Has the packet subtract one from a signal when it has finished.
    #[inline]
    pub fn signal(&mut self, signal: u64) {
        self.set(14, signal);
    }

    /// Whether it can still be given a signal that means "everything so far has finished".
    #[inline]
    pub fn can_end_a_batch(&self) -> bool {
        self.0[0] & (ORDERED | SYSTEM_FENCES) == ORDERED | SYSTEM_FENCES && self.0[14..] == [0; 2]
    }

    #[inline]
    fn set(&mut self, word: usize, value: u64) {
        (self.0[word], self.0[word + 1]) = (value as u32, (value >> 32) as u32);
    }
}

/// The `ACQUIRE_MEM` command that empties a GPU's instruction caches, for every address.
pub fn invalidate_code(family: Family) -> &'static [u32] {
    match family {
        // CP_COHER_CNTL: the instruction, scalar and L2 caches.
        Family::Gfx94 => &[0xc005_5800, 0x2884_0000, u32::MAX, 0xff, 0, 0, 0],
        // GCR_CNTL. Its two low bits must be 1, for all lines; 3 means only the first and last.
        Family::Gfx11 => &[0xc006_5800, 0, u32::MAX, 0xff, 0, 0, 0x0a, 0xc3b1],
        // The same without the metadata and L1 caches, whose bits gfx12 reserves.
        Family::Gfx12 => &[0xc006_5800, 0, u32::MAX, 0xff, 0, 0, 0x0a, 0xc181],
    }
}
