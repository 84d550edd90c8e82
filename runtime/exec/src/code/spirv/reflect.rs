//! A compute kernel's interface and resources, read from its module.
//!
//! Its parameters are the buffers of descriptor set 0 in the order of their bindings, and then the
//! push constants in the order of their offsets, with vectors, matrices, arrays and structures taken
//! apart. A push constant that is a `buffer_reference` is a buffer too.

use std::collections::{BTreeMap, HashSet};

use ::spirv::{BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, Op, StorageClass};

use super::types::{Index, MAX_DEPTH, Place, Type};
use super::{Instruction, Module, constants, invalid, layout, string};
use crate::artifact::Analysis;
use crate::error::Result;
use crate::types::layout::Layout;
use crate::types::signature::{Access, Parameter, ParameterKind, Signature};

/// No device takes more push constants than this.
const MAX_PUSH_BYTES: u64 = 4096;

/// How an argument reaches the kernel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Slot {
    Descriptor {
        binding: u32,
        uniform: bool,
    },
    /// A value, or a buffer's address.
    Push {
        offset: u32,
        bytes: u32,
    },
}

pub(crate) struct Reflection {
    pub analysis: Analysis,
    /// One for each parameter.
    pub slots: Vec<Slot>,
    pub push_bytes: u32,
    pub shared_bytes: u64,
    /// The types that each buffer is declared as. A binding may be declared more than once.
    blocks: BTreeMap<Slot, Vec<u32>>,
}

impl Module {
    /// For each parameter, the layout of its buffer.
    pub fn buffer_layouts(&self, entry: &str) -> Result<Vec<Option<Layout>>> {
        let Reflection { slots, blocks, .. } = self.reflect(Some(entry))?;
        let index = Index::new(self)?;
        let mut reader = layout::Reader::new(&index);
        Ok(slots.iter().map(|slot| reader.buffer(blocks.get(slot)?)).collect())
    }

    pub fn reflect(&self, entry: Option<&str>) -> Result<Reflection> {
        let index = Index::new(self)?;
        let (function, entry, interface) = self.entry_point(entry)?;
        let interface: HashSet<_> = interface.iter().collect();
        let (parameters, blocks) = Default::default();
        let mut reader = Interface { index: &index, parameters, blocks, shared_bytes: 0, steps: 0 };
        let mut analysis = Analysis { target: self.oldest_target()?.into(), ..Analysis::default() };
        // From SPIR-V 1.4, an entry point lists every variable that it may use. That tells several
        // kernels apart, but a lone kernel keeps its unused buffers, so that positions hold.
        let kernels = self
            .instructions()
            .filter(|instruction| instruction.op == Some(Op::EntryPoint))
            .count();
        let belongs =
            |variable| kernels == 1 || self.words[1] < 0x1_0400 || interface.contains(&variable);
        let mut in_functions = false;
        for Instruction { op, operands, .. } in self.instructions() {
            match (op, operands) {
                (Some(Op::Capability), &[number]) => {
                    let name = Capability::from_u32(number)
                        .map_or(format!("Capability{number}"), |known| format!("{known:?}"));
                    analysis.features.insert(name);
                }
                (Some(Op::Variable), &[pointer, id, ..]) if !in_functions && belongs(id) => {
                    reader.variable(pointer, id)?
                }
                (Some(Op::Function), _) => in_functions = true,
                _ if in_functions => {
                    if let Some(class) = op.map_or(Some("other"), class) {
                        *analysis.instructions.entry(class.into()).or_default() += 1;
                    }
                }
                _ => {}
            }
        }
        let Interface { parameters, blocks, shared_bytes, .. } = reader;
        let (slots, parameters): (Vec<_>, _) = parameters.into_iter().unzip();
        let end =
            |slot: &Slot| if let Slot::Push { offset, bytes } = slot { offset + bytes } else { 0 };
        let push_bytes = slots.iter().map(end).max().unwrap_or(0).next_multiple_of(4);
        let workgroup = Some(self.workgroup(&index, function)?);
        analysis.signature = Signature { entry, parameters, workgroup, ..Signature::default() };
        analysis.resources = [
            ("push_constant_bytes".into(), push_bytes.into()),
            ("shared_bytes".into(), shared_bytes),
        ]
        .into();
        analysis.specialisation = constants::specialisable(self, &index)
            .map(|constant| (constant.spec_id.to_string(), constant.value()))
            .collect();
        Ok(Reflection { analysis, slots, push_bytes, shared_bytes, blocks })
    }

    /// The function, name and variables of the compute entry point with this name, or the only one.
    fn entry_point(&self, wanted: Option<&str>) -> Result<(u32, String, &[u32])> {
        let all = self.instructions().filter_map(|instruction| {
            match (instruction.op?, instruction.operands) {
                (Op::EntryPoint, &[model, function, ref rest @ ..])
                    if model == ExecutionModel::GLCompute as u32 =>
                {
                    let (name, interface) = string(rest);
                    Some((function, name, interface))
                }
                _ => None,
            }
        });
        let mut all: Vec<_> = all.collect();
        let names: Vec<_> = all.iter().map(|entry| entry.1.clone()).collect();
        all.retain(|entry| wanted.is_none_or(|wanted| entry.1 == wanted));
        match (all.pop(), wanted) {
            (Some(entry), _) if all.is_empty() => Ok(entry),
            (None, None) => Err(invalid("it has no compute entry point")),
            (_, Some(wanted)) => {
                Err(invalid(format!("its compute entry points are {names:?}, not {wanted:?}")))
            }
            (Some(_), None) => {
                Err(invalid(format!("one of its entry points {names:?} must be named")))
            }
        }
    }

    fn workgroup(&self, index: &Index<'_>, function: u32) -> Result<[u32; 3]> {
        let values = |ids: &[u32]| {
            ids.iter()
                .map(|id| index.values.get(id).map(|&size| size as u32))
                .collect::<Option<Vec<_>>>()
        };
        let is_size = |id: u32| {
            index.decoration((id, None), Decoration::BuiltIn) == Some(BuiltIn::WorkgroupSize as u32)
        };
        // The built-in constant overrides the execution mode.
        let built_in = index
            .composites
            .iter()
            .filter(|(id, _)| is_size(**id))
            .min()
            .map(|(_, parts)| values(parts));
        let size = built_in.or_else(|| {
            self.instructions().find_map(|instruction| {
                match (instruction.op?, instruction.operands) {
                    (Op::ExecutionMode | Op::ExecutionModeId, &[of, mode, ref size @ ..])
                        if of == function =>
                    {
                        match ExecutionMode::from_u32(mode)? {
                            ExecutionMode::LocalSize => Some(Some(size.to_vec())),
                            ExecutionMode::LocalSizeId => Some(values(size)),
                            _ => None,
                        }
                    }
                    _ => None,
                }
            })
        });
        let size: Option<[u32; 3]> = size.flatten().and_then(|size| size.try_into().ok());
        size.filter(|size| !size.contains(&0))
            .ok_or_else(|| invalid("its workgroup size is missing or zero"))
    }
}

struct Interface<'a> {
    index: &'a Index<'a>,
    parameters: BTreeMap<Slot, Parameter>,
    blocks: BTreeMap<Slot, Vec<u32>>,
    shared_bytes: u64,
    /// Bounds the work of taking push constants apart.
    steps: u64,
}

impl Interface<'_> {
    fn variable(&mut self, pointer: u32, id: u32) -> Result<()> {
        let Some(Type::Pointer { class, to }) = self.index.get(pointer) else {
            return Err(invalid("a variable's type is not a pointer"));
        };
        let name = self.index.name((id, None));
        match StorageClass::from_u32(class) {
            Some(StorageClass::Workgroup) => {
                self.shared_bytes = self.shared_bytes.saturating_add(self.index.size(to))
            }
            Some(StorageClass::PushConstant) => self.push_constant(to, (to, None), 0, "", 0)?,
            Some(StorageClass::StorageBuffer) => self.descriptor(id, to, false)?,
            Some(StorageClass::Uniform) => {
                self.descriptor(
                    id,
                    to,
                    self.index.decoration((to, None), Decoration::BufferBlock).is_none(),
                )?;
            }
            Some(StorageClass::UniformConstant) => {
                return Err(invalid(format!(
                    "`{name}` is an image or a sampler, and only buffers can be passed"
                )));
            }
            _ => {}
        }
        Ok(())
    }

    fn descriptor(&mut self, variable: u32, block: u32, uniform: bool) -> Result<()> {
        let index = self.index;
        let place = (variable, None);
        let Some(Type::Struct(members)) = index.get(block) else {
            return Err(invalid(format!(
                "`{}` is an array of buffers; give each its own binding",
                index.name(place)
            )));
        };
        let only_member = if members.len() == 1 { index.name((block, Some(0))) } else { "" };
        let names = [index.name(place), only_member, index.name((block, None))];
        let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or_default();
        let binding = match (
            index.decoration(place, Decoration::DescriptorSet),
            index.decoration(place, Decoration::Binding),
        ) {
            (None | Some(0), Some(binding)) => binding,
            _ => return Err(invalid(format!("`{name}` must have a binding in descriptor set 0"))),
        };
        let mut parameter = self.buffer(name, block, Some(variable), uniform);
        if self.parameters.contains_key(&Slot::Descriptor { binding, uniform: !uniform }) {
            return Err(invalid(format!(
                "binding {binding} is both a uniform and a storage buffer"
            )));
        }
        let slot = Slot::Descriptor { binding, uniform };
        if let Some(alias) = self.parameters.remove(&slot) {
            parameter = merge(alias, &parameter);
        }
        self.parameters.insert(slot, parameter);
        self.blocks.entry(slot).or_default().push(block);
        Ok(())
    }

    /// The parameter for a buffer that holds the structure `block`.
    fn buffer(&self, name: &str, block: u32, variable: Option<u32>, uniform: bool) -> Parameter {
        let index = self.index;
        let marked = |what| {
            variable.is_some_and(|id| index.decoration((id, None), what).is_some())
                || index.all_members_are(block, what)
        };
        let access =
            match (uniform || marked(Decoration::NonWritable), marked(Decoration::NonReadable)) {
                (true, _) => Access::Read,
                (false, true) => Access::Write,
                (false, false) => Access::ReadWrite,
            };
        // A `buffer_reference` promises 16 bytes unless it says less, and the device's limit for a
        // binding is filled in on loading.
        let alignment = if variable.is_some() { 1 } else { 16 };
        let kind = ParameterKind::Buffer {
            access,
            alignment,
            min_bytes: index.size(block),
            max_bytes: None,
        };
        Parameter { name: name.into(), element: index.element(block), kind, offset: None }
    }

    /// Takes apart a push constant of the type `id`, which lies in the structure's `member`.
    fn push_constant(
        &mut self,
        id: u32,
        member: Place,
        offset: u64,
        name: &str,
        depth: usize,
    ) -> Result<()> {
        let index = self.index;
        self.steps += 1;
        if depth > MAX_DEPTH
            || self.steps > 4 * MAX_PUSH_BYTES
            || offset.saturating_add(index.size(id)) > MAX_PUSH_BYTES
        {
            return Err(invalid(format!(
                "its push constants pass {MAX_PUSH_BYTES} bytes or {MAX_DEPTH} levels"
            )));
        }
        if let Some(matrix) = index.matrix(id, member) {
            return (0..matrix.lines * matrix.line_length).try_for_each(|number| {
                let (line, within) = (number / matrix.line_length, number % matrix.line_length);
                let (column, row) = if matrix.row_major { (within, line) } else { (line, within) };
                let offset = offset + line * matrix.stride + within * index.size(matrix.number);
                let name = format!("{name}[{column}][{row}]");
                self.push_constant(matrix.number, member, offset, &name, depth + 1)
            });
        }
        let slot = Slot::Push { offset: offset as u32, bytes: index.size(id) as u32 };
        let pointee = index.pointee(id, StorageClass::PhysicalStorageBuffer);
        let parameter = match (index.get(id), pointee) {
            (_, Some(block)) => {
                self.blocks.insert(slot, vec![block]);
                self.buffer(name, block, None, false)
            }
            (Some(Type::Number(element)), _) => Parameter {
                name: name.into(),
                element: Some(element),
                kind: ParameterKind::Value { bytes: element.size() as u32 },
                offset: None,
            },
            (Some(Type::Repeated { of, count: Some(count) }), _) => {
                let stride = index.stride(id, of);
                return (0..count).try_for_each(|at| {
                    let name = format!("{name}[{at}]");
                    self.push_constant(of, member, offset + at * stride, &name, depth + 1)
                });
            }
            (Some(Type::Struct(members)), _) => {
                let dot = if name.is_empty() { "" } else { "." };
                return (0..).zip(members).try_for_each(|(position, &of)| {
                    let place = (id, Some(position));
                    let name = format!("{name}{dot}{}", index.name(place));
                    let within = index.decoration(place, Decoration::Offset).unwrap_or(0);
                    self.push_constant(of, place, offset + u64::from(within), &name, depth + 1)
                });
            }
            _ => {
                return Err(invalid(format!(
                    "the push constant `{name}` is not made of numbers and buffer references"
                )));
            }
        };
        self.parameters.insert(slot, Parameter { offset: Some(offset as u32), ..parameter });
        Ok(())
    }
}

/// One parameter for two declarations of the same binding.
fn merge(mut first: Parameter, second: &Parameter) -> Parameter {
    first.element = first.element.filter(|_| first.element == second.element);
    if let (
        ParameterKind::Buffer { access, min_bytes, .. },
        ParameterKind::Buffer { access: other, min_bytes: bytes, .. },
    ) = (&mut first.kind, second.kind)
    {
        *access = if *access == other { other } else { Access::ReadWrite };
        *min_bytes = bytes.max(*min_bytes);
    }
    first
}

/// The class that a report counts an instruction in. Labels and debug lines have none.
fn class(op: Op) -> Option<&'static str> {
    let between = |first: Op, last: Op| (first as u32..=last as u32).contains(&(op as u32));
    Some(match op {
        Op::Label
        | Op::Line
        | Op::NoLine
        | Op::Variable
        | Op::FunctionParameter
        | Op::FunctionEnd => return None,
        Op::Load => "loads",
        Op::Store => "stores",
        Op::ControlBarrier | Op::MemoryBarrier => "barriers",
        Op::FunctionCall => "calls",
        Op::ExtInst => "arithmetic",
        _ if between(Op::SNegate, Op::BitCount) || between(Op::SDot, Op::SUDotAccSat) => {
            "arithmetic"
        }
        _ if between(Op::ConvertFToU, Op::Bitcast) => "conversions",
        _ if between(Op::AtomicLoad, Op::AtomicXor) => "atomics",
        _ if between(Op::Phi, Op::Unreachable) => "control",
        _ if between(Op::GroupNonUniformElect, Op::GroupNonUniformQuadSwap) => "subgroup",
        _ if between(Op::CooperativeMatrixLoadKHR, Op::CooperativeMatrixLengthKHR) => "matrix",
        _ => "other",
    })
}
