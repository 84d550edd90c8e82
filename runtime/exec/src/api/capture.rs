//! Asking a driver for its native listing and statistics, and reading them.

use std::collections::BTreeMap;

use hrx_install::Bundle;

use crate::artifact::Artifact;
use crate::artifact::Capture;
use crate::code::mix::{Class, Mix};
use crate::error::Result;
use crate::limits::check_grid;
use crate::types::grid::Grid;
use crate::types::info::DeviceInfo;

impl Capture {
    /// Has the device's driver compile the artifact afresh, and asks about the result.
    /// The grid must be one that the device could run.
    pub fn of(
        bundle: &Bundle,
        device: &DeviceInfo,
        artifact: &Artifact,
        grid: Grid,
    ) -> Result<Self> {
        let workgroup = artifact.report().signature.workgroup.unwrap_or([1; 3]);
        check_grid(grid.groups, workgroup, &device.limits)?;
        super::device::driver(&bundle.library("device")?)?.capture(device, artifact)
    }

    /// RADV's statistics, under the names and in the units of a code object's report.
    pub fn resources(&self) -> BTreeMap<String, u64> {
        let get = |name: &str| self.statistics.get(name)?.as_u64();
        let lanes = Some(u64::from(self.subgroup_size)).filter(|lanes| *lanes > 0);
        let known = [
            ("code_bytes", get("Code size")),
            ("scalar_registers", get("SGPRs")),
            ("scalar_spills", get("Spilled SGPRs")),
            // RADV counts scratch for a whole subgroup.
            ("scratch_bytes", get("Scratch size").zip(lanes).map(|(all, lanes)| all / lanes)),
            ("shared_bytes", get("LDS size")),
            ("vector_registers", get("VGPRs")),
            ("vector_spills", get("Spilled VGPRs")),
            ("wave_size", lanes),
        ];
        known.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
    }

    /// The driver's last listing, which is the nearest to the machine's code.
    pub fn listing(&self) -> Option<&(String, String)> {
        self.listings.iter().rfind(|(_, text)| !text.trim().is_empty())
    }

    /// The instructions of an AMD listing, by class. Any other listing has none.
    pub fn instructions(&self) -> BTreeMap<String, u64> {
        let lines = self.listing().into_iter().flat_map(|(_, text)| text.lines());
        // Without a disassembler RADV prints its own form, with results before the mnemonic.
        let mnemonics = lines.filter_map(|line| {
            let line = line.split(';').next()?;
            line.split_once(" = ").map_or(line, |(_, rest)| rest).split_whitespace().next()
        });
        mnemonics.filter_map(Class::of_mnemonic).collect::<Mix>().into()
    }
}
