//! What a driver made of a kernel.

use std::collections::BTreeMap;

/// What the driver says of a pipeline that it has just compiled.
#[derive(Debug, Default)]
pub struct Capture {
    /// Threads in the subgroups that it chose for this kernel, or 0 if it doesn't say.
    pub subgroup_size: u32,
    /// Its statistics, under its own names.
    pub statistics: BTreeMap<String, serde_json::Value>,
    /// Its listings, under its own names, in the order of its passes.
    pub listings: Vec<(String, String)>,
}
