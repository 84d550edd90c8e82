//! A module's names, decorations and types, indexed by id.

use std::collections::HashMap;

use ::spirv::{Decoration, Op, StorageClass};

use super::{Instruction, Module, constants, invalid, string};
use crate::exec::{ElementType, Result};

/// Types nest no deeper than this, which also ends any cycle in a malformed module.
pub(super) const MAX_DEPTH: usize = 32;

/// An id, or one member of the structure with that id.
pub(super) type Place = (u32, Option<u32>);

#[derive(Clone, Copy)]
pub(super) enum Type<'a> {
    Bool,
    Number(ElementType),
    /// A vector, a matrix or an array. The count is absent if it is known only at run time.
    Repeated {
        of: u32,
        count: Option<u64>,
    },
    Struct(&'a [u32]),
    Pointer {
        class: u32,
        to: u32,
    },
}

#[derive(Default)]
pub(super) struct Index<'a> {
    names: HashMap<Place, String>,
    decorations: HashMap<(Place, u32), u32>,
    types: HashMap<u32, Type<'a>>,
    /// The bytes that each type takes, with no padding but what decorations ask for.
    sizes: HashMap<u32, u64>,
    /// Scalar constants, with specialisation constants at their defaults.
    pub values: HashMap<u32, u64>,
    pub composites: HashMap<u32, &'a [u32]>,
}

impl<'a> Index<'a> {
    pub fn new(module: &'a Module) -> Result<Self> {
        let mut index = Self::default();
        for instruction in
            module.instructions().take_while(|instruction| instruction.op != Some(Op::Function))
        {
            index.add(instruction)?;
        }
        Ok(index)
    }

    fn add(&mut self, Instruction { op, operands, .. }: Instruction<'a>) -> Result<()> {
        let Some(op) = op else { return Ok(()) };
        let first = |rest: &[u32]| rest.first().copied().unwrap_or(0);
        match (op, operands) {
            (Op::Name, &[id, ref name @ ..]) => drop(self.names.insert((id, None), string(name).0)),
            (Op::MemberName, &[id, member, ref name @ ..]) => {
                drop(self.names.insert((id, Some(member)), string(name).0))
            }
            (Op::Decorate, &[id, what, ref rest @ ..]) => {
                self.decorations.insert(((id, None), what), first(rest));
            }
            (Op::MemberDecorate, &[id, member, what, ref rest @ ..]) => {
                self.decorations.insert(((id, Some(member)), what), first(rest));
            }
            (Op::TypeBool, &[id]) => self.define(id, Type::Bool),
            (Op::TypeInt, &[id, width, signed]) => {
                self.number(id, &format!("{}{width}", if signed == 0 { 'u' } else { 'i' }))?
            }
            (Op::TypeFloat, &[id, width]) => self.number(id, &format!("f{width}"))?,
            (Op::TypeFloat, &[id, 16, 0]) => self.number(id, "bf16")?,
            (Op::TypeVector | Op::TypeMatrix, &[id, of, count]) => {
                self.define(id, Type::Repeated { of, count: Some(count.into()) })
            }
            (Op::TypeArray, &[id, of, length]) => {
                self.define(id, Type::Repeated { of, count: self.values.get(&length).copied() })
            }
            (Op::TypeRuntimeArray, &[id, of]) => {
                self.define(id, Type::Repeated { of, count: None })
            }
            (Op::TypeStruct, &[id, ref members @ ..]) => self.define(id, Type::Struct(members)),
            (Op::TypePointer, &[id, class, to]) => self.define(id, Type::Pointer { class, to }),
            (Op::TypeForwardPointer, &[id, _]) => drop(self.sizes.insert(id, 8)),
            (Op::Constant | Op::SpecConstant, &[_, id, low, ref high @ ..]) => {
                self.values.insert(id, u64::from(first(high)) << 32 | u64::from(low));
            }
            (Op::ConstantTrue | Op::SpecConstantTrue, &[_, id]) => drop(self.values.insert(id, 1)),
            (Op::ConstantFalse | Op::SpecConstantFalse, &[_, id]) => {
                self.values.insert(id, 0);
            }
            (Op::ConstantComposite | Op::SpecConstantComposite, &[_, id, ref parts @ ..]) => {
                self.composites.insert(id, parts);
            }
            (Op::SpecConstantOp, &[_, id, op, ref inputs @ ..]) => {
                if let Some(value) = constants::evaluate(self, op, inputs) {
                    self.values.insert(id, value);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn number(&mut self, id: u32, name: &str) -> Result<()> {
        let element = ElementType::from_name(name)
            .ok_or_else(|| invalid(format!("it has the unknown type {name}")))?;
        self.define(id, Type::Number(element));
        Ok(())
    }

    fn define(&mut self, id: u32, definition: Type<'a>) {
        let size = match definition {
            Type::Bool => 4,
            Type::Number(element) => element.size() as u64,
            Type::Pointer { .. } => 8,
            Type::Repeated { of, count } => count.unwrap_or(0).saturating_mul(self.stride(id, of)),
            Type::Struct(members) => (0..).zip(members).fold(0, |end: u64, (member, &of)| {
                let offset =
                    self.decoration((id, Some(member)), Decoration::Offset).map_or(end, u64::from);
                end.max(offset.saturating_add(self.size(of)))
            }),
        };
        self.sizes.insert(id, size);
        self.types.insert(id, definition);
    }

    pub fn get(&self, id: u32) -> Option<Type<'a>> {
        self.types.get(&id).copied()
    }

    pub fn name(&self, place: Place) -> &str {
        self.names.get(&place).map_or("", String::as_str)
    }

    /// A decoration's first operand, or zero for one that has none.
    pub fn decoration(&self, place: Place, what: Decoration) -> Option<u32> {
        self.decorations.get(&(place, what as u32)).copied()
    }

    /// The bytes that a type takes, leaving out an array whose length isn't fixed.
    pub fn size(&self, id: u32) -> u64 {
        self.sizes.get(&id).copied().unwrap_or(0)
    }

    /// The distance between the elements of `repeated`, which are of the type `of`.
    pub fn stride(&self, repeated: u32, of: u32) -> u64 {
        self.decoration((repeated, None), Decoration::ArrayStride)
            .map_or_else(|| self.size(of), u64::from)
    }

    /// What a pointer type points to, if it is one of this class.
    pub fn pointee(&self, id: u32, wanted: StorageClass) -> Option<u32> {
        match self.get(id)? {
            Type::Pointer { class, to } if class == wanted as u32 => Some(to),
            _ => None,
        }
    }

    /// The one number type that a type is made of, if there is just one.
    pub fn element(&self, id: u32) -> Option<ElementType> {
        let (mut found, mut seen, mut pending) = (None, std::collections::HashSet::new(), vec![id]);
        while let Some(id) = pending.pop() {
            match self.get(id)? {
                Type::Number(element) if *found.get_or_insert(element) == element => {}
                Type::Repeated { of, .. } => pending.extend(seen.insert(of).then_some(of)),
                Type::Struct(members) => {
                    pending.extend(members.iter().filter(|&&member| seen.insert(member)))
                }
                _ => return None,
            }
        }
        found
    }
}
