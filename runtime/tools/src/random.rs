//! Seeded random numbers.

/// SplitMix64. It is spelt out because corpus inputs and bootstrap intervals depend on its
/// sequence, and a crate's may change.
pub struct SplitMix(pub u64);

impl SplitMix {
    /// 2^64 over the golden ratio.
    pub const INCREMENT: u64 = 0x9e37_79b9_7f4a_7c15;

    /// The generator for `seed`, as it is after `count` numbers.
    pub fn after(seed: u64, count: u64) -> Self {
        Self(seed.wrapping_add(Self::INCREMENT.wrapping_mul(count)))
    }

    /// The next number.
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(Self::INCREMENT);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    /// The high half of the next number, scaled to `0..bound`.
    pub fn below(&mut self, bound: usize) -> usize {
        (((self.bits() >> 32) * bound as u64) >> 32) as usize
    }
}
