//! A module's names, decorations and types, indexed by id.

use std::collections::{HashMap, HashSet};

use ::spirv::{Decoration, Op, StorageClass};

use super::{Instruction, Module, constants, invalid, string};
use crate::error::Result;
use crate::types::element::ElementType;

/// Types nest no deeper than this, which also ends any cycle in a malformed module.
pub(super) const MAX_DEPTH: usize = 32;

/// A name is cut to this many characters, which is as many as GLSL allows. Many parameters may
/// share one.
const MAX_NAME_LENGTH: usize = 1024;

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

/// A matrix as it lies in memory: column after column, or row after row.
pub(super) struct Matrix {
    /// The type of its numbers.
    pub number: u32,
    pub lines: u64,
    pub line_length: u64,
    /// The bytes from one line to the next.
    pub stride: u64,
    pub row_major: bool,
}

#[derive(Default)]
pub(super) struct Index<'a> {
    names: HashMap<Place, String>,
    decorations: HashMap<(Place, u32), u32>,
    types: HashMap<u32, Type<'a>>,
    /// The bytes that each type takes, with no padding but what decorations ask for.
    sizes: HashMap<u32, u64>,
    /// The one number type that a type is made of, for those that have just one.
    elements: HashMap<u32, ElementType>,
    matrices: HashSet<u32>,
    /// Each structure whose members are all read-only or all write-only, with that decoration.
    restricted: HashSet<(u32, u32)>,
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
            (Op::Name, &[id, ref name @ ..]) => self.set_name((id, None), name),
            (Op::MemberName, &[id, member, ref name @ ..]) => {
                self.set_name((id, Some(member)), name)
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
                if op == Op::TypeMatrix {
                    self.matrices.insert(id);
                }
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

    fn set_name(&mut self, place: Place, operands: &[u32]) {
        self.names.insert(place, string(operands).0.chars().take(MAX_NAME_LENGTH).collect());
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
                let place = (id, Some(member));
                let offset = self.decoration(place, Decoration::Offset).map_or(end, u64::from);
                let size = self.matrix(of, place).map_or(self.size(of), |matrix| {
                    let line = matrix.line_length.saturating_mul(self.size(matrix.number));
                    matrix
                        .lines
                        .saturating_sub(1)
                        .saturating_mul(matrix.stride)
                        .saturating_add(line)
                });
                end.max(offset.saturating_add(size))
            }),
        };
        let element = match definition {
            Type::Number(element) => Some(element),
            Type::Repeated { of, .. } => self.element(of),
            Type::Struct([first, rest @ ..]) => self
                .element(*first)
                .filter(|&element| rest.iter().all(|&of| self.element(of) == Some(element))),
            _ => None,
        };
        self.elements.extend(element.map(|element| (id, element)));
        if let Type::Struct(members @ [_, ..]) = definition {
            for what in [Decoration::NonWritable, Decoration::NonReadable] {
                let has = |member| self.decoration((id, Some(member)), what).is_some();
                if (0..members.len() as u32).all(has) {
                    self.restricted.insert((id, what as u32));
                }
            }
        }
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
        self.elements.get(&id).copied()
    }

    /// Whether every member of a structure is `NonWritable`, or every one `NonReadable`.
    pub fn all_members_are(&self, id: u32, what: Decoration) -> bool {
        self.restricted.contains(&(id, what as u32))
    }

    /// How a type lies in memory, if it is a matrix. SPIR-V states that on the structure's `member`
    /// that holds the matrix, or an array of them.
    pub fn matrix(&self, id: u32, member: Place) -> Option<Matrix> {
        let repeated = |id| match self.get(id)? {
            Type::Repeated { of, count } => Some((of, count?)),
            _ => None,
        };
        let (column, columns) = repeated(*self.matrices.get(&id)?)?;
        let (number, rows) = repeated(column)?;
        let stride = self.decoration(member, Decoration::MatrixStride)?.into();
        let row_major = self.decoration(member, Decoration::RowMajor).is_some();
        let (lines, line_length) = if row_major { (rows, columns) } else { (columns, rows) };
        Some(Matrix { number, lines, line_length, stride, row_major })
    }
}
