//! The classes in which AMD instructions are counted, from a listing or from machine code.

use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Matrix,
    /// Loads, stores, atomics and cache control, scalar or vector, apart from LDS.
    Memory,
    Lds,
    Wait,
    Barrier,
    Vector,
    Scalar,
}

/// In the order of [`Class`].
const NAMES: [&str; 7] = ["matrix", "memory", "lds", "waits", "barriers", "vector", "scalar"];

impl Class {
    /// None for a label, a directive, or the padding after the code.
    pub fn of_mnemonic(mnemonic: &str) -> Option<Self> {
        const PREFIXES: [(Class, &[&str]); 7] = [
            (Class::Matrix, &["v_wmma", "v_swmmac", "v_mfma", "v_smfmac"]),
            (
                Class::Memory,
                &[
                    "global_",
                    "buffer_",
                    "tbuffer_",
                    "flat_",
                    "scratch_",
                    "image_",
                    "s_load",
                    "s_buffer_",
                    "s_store",
                    "s_dcache",
                    "s_gl1",
                    "s_atomic",
                    "s_scratch",
                ],
            ),
            (Class::Lds, &["ds_", "lds_"]),
            (Class::Wait, &["s_wait"]),
            (Class::Barrier, &["s_barrier"]),
            (Class::Vector, &["v_"]),
            (Class::Scalar, &["s_"]),
        ];
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| mnemonic.starts_with(prefix));
        let class = PREFIXES.iter().find(|(_, prefixes)| starts(prefixes))?.0;
        (mnemonic != "s_code_end").then_some(class)
    }
}

/// How many instructions there are of each class.
#[derive(Default)]
pub(crate) struct Mix([u64; NAMES.len()]);

impl FromIterator<Class> for Mix {
    fn from_iter<I: IntoIterator<Item = Class>>(classes: I) -> Self {
        let mut mix = Self::default();
        classes.into_iter().for_each(|class| mix.0[class as usize] += 1);
        mix
    }
}

/// Every class, as a report names it; or none, if nothing was counted.
impl From<Mix> for BTreeMap<String, u64> {
    fn from(Mix(counts): Mix) -> Self {
        let any = counts.iter().any(|count| *count > 0);
        NAMES.map(str::to_owned).into_iter().zip(counts).filter(|_| any).collect()
    }
}
