//! What the rest of hrx is told about an image: how it is called, and what it uses.

use crate::artifact::Analysis;
use crate::code::amd::arguments::{Argument, ArgumentKind};
use crate::code::amd::hsaco::Hsaco;
use crate::code::amd::offload::{Builds, Offload};
use crate::code::amd::xdna::{Binding, Xdna};
use crate::error::ImageError;
use crate::error::{Error, Result};
use crate::types::element::ElementType;
use crate::types::format::Format;
use crate::types::signature::{Access, Parameter, ParameterKind, Signature};

/// Checks a code object or an NPU image, with no device.
pub(crate) fn analyse(format: Format, code: &[u8], entry: Option<&str>) -> Result<Analysis> {
    let refuse = |error| refusal(error, format, code);
    let mut instructions = None;
    let (signature, target, resources): (_, _, Vec<(&str, Option<u64>)>) = if format == Format::Xdna
    {
        let image = Xdna::parse(code, entry).map_err(refuse)?;
        let resources = vec![
            ("columns", Some(image.columns.into())),
            ("command_bytes", Some(image.command.bytes)),
            ("storage_bytes", Some(image.storage.iter().map(|storage| storage.bytes).sum())),
        ];
        (xdna_signature(&image), image.target, resources)
    } else {
        let offload = Offload::parse(code).map_err(refuse)?;
        let builds = offload.as_ref().map(|it| it.kernel(entry)).transpose().map_err(refuse)?;
        let image = match &builds {
            Some(builds) => builds.any(),
            None => Hsaco::parse(code, entry),
        }
        .map_err(refuse)?;
        // The device will choose. What the code uses differs from one target to the next.
        if let Some(targets @ [_, _, ..]) = builds.as_ref().map(Builds::targets).as_deref() {
            let (target, signature) = (targets.join(", "), hsaco_signature(&image));
            return Ok(Analysis { target, signature, ..Analysis::default() });
        }
        let kernel = &image.kernel;
        instructions =
            image.function.and_then(|code| crate::code::encoding::mix(&image.target, code));
        let resources = vec![
            ("code_bytes", image.function.map(|code| code.len() as u64)),
            ("kernarg_bytes", Some(kernel.kernarg_bytes.into())),
            ("scalar_registers", kernel.scalar_registers.map(u64::from)),
            ("scalar_spills", kernel.scalar_spills.map(u64::from)),
            ("scratch_bytes", Some(kernel.private_bytes.into())),
            ("shared_bytes", Some(kernel.lds_bytes.into())),
            ("vector_registers", kernel.vector_registers.map(u64::from)),
            ("vector_spills", kernel.vector_spills.map(u64::from)),
            ("wave_size", Some(kernel.wave_size.into())),
            ("wgp_mode", Some(kernel.wgp_mode.into())),
        ];
        (hsaco_signature(&image), image.target, resources)
    };
    let resources =
        resources.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();
    let instructions = instructions.unwrap_or_default().into();
    Ok(Analysis { target, signature, resources, instructions, ..Analysis::default() })
}

pub(crate) fn refusal(error: ImageError, format: Format, code: &[u8]) -> Error {
    match error {
        ImageError::Truncated { .. } => Error::TruncatedArtifact { format, bytes: code.len() },
        other => other.into(),
    }
}

fn access(reads: bool, writes: bool) -> Access {
    match (reads, writes) {
        (_, false) => Access::Read,
        (false, true) => Access::Write,
        (true, true) => Access::ReadWrite,
    }
}

pub(crate) fn hsaco_signature(Hsaco { kernel, .. }: &Hsaco) -> Signature {
    let parameter = |argument: &Argument| {
        let type_name = argument.type_name.as_deref().unwrap_or_default();
        let (element, kind) = match argument.kind {
            ArgumentKind::Buffer { reads, writes } => (
                type_name.strip_suffix('*').and_then(opencl_type),
                ParameterKind::Buffer {
                    access: access(reads, writes),
                    alignment: 1,
                    min_bytes: 0,
                    max_bytes: None,
                },
            ),
            ArgumentKind::Hidden(_) => return None,
            ArgumentKind::Value | ArgumentKind::Padding => (
                opencl_type(type_name).filter(|element| element.size() == argument.size as usize),
                ParameterKind::Value { bytes: argument.size },
            ),
        };
        let name = argument.name.clone().unwrap_or_default();
        Some(Parameter { name, element, kind, offset: None })
    };
    let is_padding = |argument: &&Argument| argument.kind == ArgumentKind::Padding;
    let arguments = kernel.arguments.iter();
    Signature {
        entry: kernel.name.clone(),
        parameters: arguments.clone().filter(|it| !is_padding(it)).filter_map(parameter).collect(),
        with_padding: (arguments.clone().any(|it| is_padding(&it)))
            .then(|| arguments.filter_map(parameter).collect()),
        workgroup: kernel.workgroup,
        max_workgroup_threads: Some(kernel.max_workgroup),
    }
}

/// Only OpenCL compilers record the types of arguments.
fn opencl_type(name: &str) -> Option<ElementType> {
    Some(match name {
        "char" => ElementType::I8,
        "uchar" => ElementType::U8,
        "short" => ElementType::I16,
        "ushort" => ElementType::U16,
        "int" => ElementType::I32,
        "uint" => ElementType::U32,
        "long" => ElementType::I64,
        "ulong" => ElementType::U64,
        "half" => ElementType::F16,
        "float" => ElementType::F32,
        "double" => ElementType::F64,
        _ => return None,
    })
}

pub(crate) fn xdna_signature(image: &Xdna) -> Signature {
    let parameter = |binding: &Option<Binding>| {
        let (access, alignment, min_bytes) = match binding {
            Some(binding) => {
                (access(binding.reads, binding.writes), binding.alignment, binding.min_bytes)
            }
            None => (Access::Read, 1, 0),
        };
        Parameter {
            name: String::new(),
            element: None,
            kind: ParameterKind::Buffer { access, alignment, min_bytes, max_bytes: None },
            offset: None,
        }
    };
    Signature {
        entry: image.name.clone(),
        parameters: image.bindings.iter().map(parameter).collect(),
        workgroup: Some([1; 3]),
        ..Signature::default()
    }
}
