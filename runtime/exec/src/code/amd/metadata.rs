//! The MessagePack note that describes a code object's kernels.

use serde::Deserialize;

use super::{ImageError, Result, at_most};

const MAX_BYTES: u64 = 16 << 20;
const MAX_DEPTH: usize = 16;

#[derive(Deserialize)]
struct Note {
    #[serde(rename = "amdhsa.kernels")]
    kernels: Vec<Kernel>,
}

#[derive(Deserialize)]
pub struct Kernel {
    #[serde(rename = ".name")]
    name: Option<String>,
    #[serde(rename = ".symbol")]
    pub symbol: String,
    #[serde(rename = ".args", default)]
    pub args: Vec<Argument>,
    #[serde(rename = ".kernarg_segment_size")]
    pub kernarg_bytes: u32,
    #[serde(rename = ".kernarg_segment_align")]
    pub kernarg_align: Option<u32>,
    #[serde(rename = ".group_segment_fixed_size", default)]
    pub lds_bytes: u32,
    #[serde(rename = ".private_segment_fixed_size", default)]
    pub private_bytes: u32,
    #[serde(rename = ".reqd_workgroup_size")]
    pub workgroup: Option<[u32; 3]>,
    #[serde(rename = ".max_flat_workgroup_size")]
    pub max_workgroup: Option<u32>,
    #[serde(rename = ".sgpr_count")]
    pub scalar_registers: Option<u32>,
    #[serde(rename = ".vgpr_count")]
    pub vector_registers: Option<u32>,
    #[serde(rename = ".sgpr_spill_count")]
    pub scalar_spills: Option<u32>,
    #[serde(rename = ".vgpr_spill_count")]
    pub vector_spills: Option<u32>,
    #[serde(rename = ".uses_dynamic_stack", default)]
    pub dynamic_stack: bool,
}

impl Kernel {
    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or(self.symbol.strip_suffix(".kd").unwrap_or(&self.symbol))
    }
}

#[derive(Deserialize)]
pub struct Argument {
    #[serde(rename = ".name")]
    pub name: Option<String>,
    #[serde(rename = ".type_name")]
    pub type_name: Option<String>,
    #[serde(rename = ".value_kind")]
    pub kind: String,
    #[serde(rename = ".value_type")]
    pub value_type: Option<String>,
    #[serde(rename = ".pointee_align")]
    pub pointee_align: Option<u32>,
    #[serde(rename = ".offset")]
    pub offset: u32,
    #[serde(rename = ".size")]
    pub size: u32,
    #[serde(rename = ".is_const", default)]
    pub is_const: bool,
    #[serde(rename = ".access")]
    pub access: Option<String>,
    /// What the compiler proved, which is narrower than what the source declared.
    #[serde(rename = ".actual_access")]
    pub actual_access: Option<String>,
}

pub fn decode(note: &[u8]) -> Result<Vec<Kernel>> {
    at_most(note.len() as u64, MAX_BYTES, "metadata")?;
    let mut decoder = rmp_serde::Deserializer::from_read_ref(note);
    decoder.set_max_depth(MAX_DEPTH);
    match Note::deserialize(&mut decoder) {
        Ok(note) => Ok(note.kernels),
        Err(error) => {
            Err(ImageError::Metadata { cause: error.to_string().chars().take(200).collect() })
        }
    }
}
