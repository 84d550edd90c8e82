//! The code that stands for each kernel, by the name of its export.

use std::collections::BTreeMap;

use crate::abi::AMDGPU_PROCESSOR_MODE_CU;
use crate::clang;
use crate::commands::{COPY, MATMUL};
use crate::setup::Profile;
use crate::xdna::{Image, READ, Reach, WRITE};

const PRELUDE: &str = include_str!("../twins/prelude.cl");
const ATTENTION: &str = include_str!("../twins/attention.cl");

/// A twin sees `ENTRY`, and each configuration value under the last part of its name.
pub fn build(
    export: &str,
    values: &BTreeMap<String, String>,
    profile: &Profile,
) -> Result<Vec<u8>, String> {
    let (source, variant) = match export {
        "copy" => {
            let words = values["copy.packets"].parse::<u32>().unwrap() * 1024;
            let bindings = [(READ, words * 4), (WRITE, words * 4)];
            let command = (COPY, words, &[Reach::Binding(0, 0), Reach::Binding(1, 0)][..]);
            return Ok(Image::new(export, &bindings, &[command]).to_bytes());
        }
        "gemm" => {
            let command = (MATMUL, 8, &[0, 1, 2].map(|index| Reach::Binding(index, 0))[..]);
            return Ok(Image::new(export, &[(READ, 128), (READ, 128), (WRITE, 256)], &[command])
                .to_bytes());
        }
        "plain" => (include_str!("../twins/plain.cl"), ""),
        "scale" => (include_str!("../twins/scale.cl"), ""),
        "h3_gemm_f16_fast_256b" => (include_str!("../twins/gemm_f16.cl"), ""),
        "krea2_gemm_i8_256" => (include_str!("../twins/gemm_i8.cl"), ""),
        "krea2_attention_gqa_lds_f16_wmma" => (ATTENTION, "ROWS=16"),
        "krea2_attention_query32" => (ATTENTION, "ROWS=32"),
        "arcface_conv3x3_f16_wmma_bnprelu" => (include_str!("../twins/conv.cl"), ""),
        _ => return Err(format!("the stand-in has no twin of {export}")),
    };
    let mut flags = vec![format!("-DENTRY={export}")];
    flags.extend(
        values.iter().map(|(key, value)| format!("-D{}={value}", key.rsplit('.').next().unwrap())),
    );
    flags.extend((!variant.is_empty()).then(|| format!("-D{variant}")));
    flags.extend((profile.mode == AMDGPU_PROCESSOR_MODE_CU).then(|| "-mcumode".into()));
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    clang::build(&[PRELUDE, source].concat(), &profile.target, &flags)
}
