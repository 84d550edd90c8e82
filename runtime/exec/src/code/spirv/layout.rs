//! The layout of a buffer's block, from its types and their offsets and strides.

use ::spirv::Decoration;

use super::types::{Index, MAX_DEPTH, Place, Type};
use crate::types::element::ElementType;
use crate::types::layout::{Layout, Member};

/// A structure can hold another twice, which holds a third twice, so a small module could have
/// layouts of any size. No more parts than this are read from one module.
const MAX_PARTS: usize = 1 << 16;

pub(super) struct Reader<'a> {
    index: &'a Index<'a>,
    parts: usize,
}

impl<'a> Reader<'a> {
    pub fn new(index: &'a Index<'a>) -> Self {
        Self { index, parts: 0 }
    }

    /// The one layout of a buffer that is declared as each of `blocks`. There is none if they
    /// disagree, or are too large to read. A block with one member is laid out as that member.
    pub fn buffer(&mut self, blocks: &[u32]) -> Option<Layout> {
        let mut layouts = blocks.iter().map(|&block| match self.read(block, None, 0)? {
            Layout::Struct(mut members) if members.len() == 1 && members[0].offset == 0 => {
                members.pop().map(|member| member.layout)
            }
            layout => Some(layout),
        });
        let first = layouts.next()??;
        layouts.all(|other| other.as_ref() == Some(&first)).then_some(first)
    }

    /// `member` is the structure's member that has this type, or an array of it.
    fn read(&mut self, id: u32, member: Option<Place>, depth: usize) -> Option<Layout> {
        let index = self.index;
        self.parts += 1;
        if depth > MAX_DEPTH || self.parts > MAX_PARTS {
            return None;
        }
        if let Some(matrix) = member.and_then(|member| index.matrix(id, member)) {
            let number = Box::new(self.read(matrix.number, None, depth + 1)?);
            let stride = index.size(matrix.number);
            let line = Layout::Array { of: number, count: Some(matrix.line_length), stride };
            let (count, stride) = (Some(matrix.lines), matrix.stride);
            return Some(Layout::Array { of: line.into(), count, stride });
        }
        Some(match index.get(id)? {
            Type::Bool | Type::Struct([]) | Type::Repeated { count: Some(0), .. } => return None,
            Type::Number(element) => Layout::Number(element),
            Type::Pointer { .. } => Layout::Number(ElementType::U64),
            Type::Repeated { of, count } => Layout::Array {
                of: self.read(of, member, depth + 1)?.into(),
                count,
                stride: index.stride(id, of),
            },
            Type::Struct(members) => {
                let members = (0..).zip(members).map(|(position, &of)| {
                    let place = (id, Some(position));
                    Some(Member {
                        name: index.name(place).into(),
                        offset: index.decoration(place, Decoration::Offset)?.into(),
                        layout: self.read(of, Some(place), depth + 1)?,
                    })
                });
                Layout::Struct(members.collect::<Option<_>>()?)
            }
        })
    }
}
