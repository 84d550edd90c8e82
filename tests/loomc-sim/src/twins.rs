//! The code that stands for a kernel which the Loom in AMD's wheel cannot compile.

use std::collections::BTreeMap;

use crate::clang;
use crate::commands::{COPY, MATMUL};
use crate::xdna::{Image, READ, Reach, WRITE};

/// An image of the simulator's commands, by the name of the kernel's export.
pub fn npu(export: &str, values: &BTreeMap<String, String>) -> Option<Vec<u8>> {
    let image = match export {
        "copy" => {
            let words = values["copy.packets"].parse::<u32>().unwrap() * 1024;
            let command = (COPY, words, &[Reach::Binding(0, 0), Reach::Binding(1, 0)][..]);
            Image::new(export, &[(READ, words * 4), (WRITE, words * 4)], &[command])
        }
        "gemm" => {
            let command = (MATMUL, 8, &[0, 1, 2].map(|index| Reach::Binding(index, 0))[..]);
            Image::new(export, &[(READ, 128), (READ, 128), (WRITE, 256)], &[command])
        }
        _ => return None,
    };
    Some(image.to_bytes())
}

/// OpenCL built by clang. It sees each configuration value under the last part of its name.
pub fn gpu(export: &str, values: &BTreeMap<String, String>, target: &str) -> Option<Vec<u8>> {
    if export != "krea2_attention_query32" || !target.starts_with("gfx11") {
        return None;
    }
    let define =
        |(key, value): (&String, _)| format!("-D{}={value}", key.rsplit('.').next().unwrap());
    let flags: Vec<_> = values.iter().map(define).collect();
    let flags: Vec<_> = flags.iter().map(String::as_str).collect();
    Some(clang::build(include_str!("../attention_query32.cl"), target, &flags).unwrap())
}
