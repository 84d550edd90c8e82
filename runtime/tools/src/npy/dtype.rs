//! NumPy's data types: plain numbers, and the records of a structured array.

use std::collections::HashSet;

use hrx_exec::ElementType;
use hrx_exec::types::layout::{Layout, Member};
use serde_json::Value;

use super::literal::quote;
use crate::layout::{array, padded_bytes};

const MALFORMED: &str = "its header does not describe an array of numbers";

/// NumPy's name for a type, such as `<f4`. A bfloat16 is stored as its bits.
pub fn descriptor(element: ElementType) -> String {
    let kind = if element == ElementType::Bf16 { "u" } else { &element.name()[..1] };
    format!("<{kind}{}", element.size())
}

/// A type, as a header's `descr` gives it.
pub struct Dtype {
    pub layout: Layout,
    /// The part of `layout` whose numbers are big-endian.
    pub big_endian: Option<Layout>,
    pub bytes: u64,
}

impl Dtype {
    /// Reads `'<f4'`, or a list of fields such as `[('position', '<f4', (3,)), ('id', '<i4')]`.
    pub fn parse(descr: &Value) -> Result<Self, String> {
        match descr {
            Value::String(name) => Self::number(name),
            Value::Array(fields) => Self::record(fields),
            _ => Err(MALFORMED.into()),
        }
    }

    fn number(name: &str) -> Result<Self, String> {
        let element = match name.trim_start_matches(['<', '>', '|', '=']) {
            "b1" => Some(ElementType::U8),
            "V2" => Some(ElementType::U16),
            code => code.split_at_checked(1).and_then(|(kind, bytes)| {
                let bits = 8 * u32::from(bytes.parse::<u8>().ok()?);
                ElementType::from_name(&format!("{kind}{bits}"))
            }),
        };
        let element = element.ok_or(format!("its type, {name}, is no integer or float"))?;
        let layout = Layout::Number(element);
        let big_endian = name.starts_with('>').then(|| layout.clone());
        Ok(Self { layout, big_endian, bytes: element.size() as u64 })
    }

    fn record(fields: &[Value]) -> Result<Self, String> {
        let (mut members, mut big_endian, mut offset) = (Vec::new(), Vec::new(), 0u64);
        for field in fields {
            // A field's name may come after a title.
            let name = field[0].as_str().or(field[0][1].as_str()).ok_or(MALFORMED)?;
            let gap = field[1].as_str().and_then(|code| code.strip_prefix("|V")?.parse().ok());
            if let ("", Some(bytes)) = (name, gap) {
                offset = offset.saturating_add(bytes);
                continue;
            }
            let mut dtype = Self::parse(&field[1])?;
            let shape = field.get(2).map_or(Ok(Vec::new()), super::shape)?;
            for &count in shape.iter().rev() {
                dtype = dtype.repeated(count as u64);
            }
            if dtype.bytes == 0 {
                return Err(format!("its field {name:?} is empty"));
            }
            let member = |layout| Member { name: name.into(), offset, layout };
            members.push(member(dtype.layout));
            big_endian.extend(dtype.big_endian.map(member));
            offset = offset.saturating_add(dtype.bytes);
        }
        if members.is_empty() {
            return Err(MALFORMED.into());
        }
        let big_endian = (!big_endian.is_empty()).then_some(Layout::Struct(big_endian));
        Ok(Self { layout: Layout::Struct(members), big_endian, bytes: offset })
    }

    /// An array of this type.
    pub fn repeated(self, count: u64) -> Self {
        let repeat = |layout| array(layout, Some(count), self.bytes);
        Self {
            layout: repeat(self.layout),
            big_endian: self.big_endian.map(repeat),
            bytes: self.bytes.saturating_mul(count),
        }
    }
}

/// What NumPy calls a number or a structure of `bytes`, as a Python literal. Its arrays have no
/// gaps between their items, since NumPy has no way to say that.
pub fn describe(layout: &Layout, bytes: u64) -> String {
    let members = match layout {
        Layout::Number(element) => return quote(&descriptor(*element)),
        Layout::Array { of, stride, .. } => return describe(of, *stride),
        Layout::Struct(members) => members,
    };
    let gap = |from: u64, to: u64| (to > from).then(|| format!("('', '|V{}')", to - from));
    let (mut fields, mut names, mut end) = (Vec::new(), HashSet::new(), 0);
    for (position, Member { name, offset, layout }) in members.iter().enumerate() {
        let is_usable = !name.is_empty() && names.insert(name);
        let name = if is_usable { quote(name) } else { format!("'f{position}'") };
        let (mut sizes, mut item) = (String::new(), layout);
        while let Layout::Array { of, count, .. } = item {
            sizes += &format!("{},", count.unwrap_or(0));
            item = of;
        }
        let shape = if sizes.is_empty() { sizes } else { format!(", ({sizes})") };
        fields.extend(gap(end, *offset));
        fields.push(format!("({name}, {}{shape})", describe(layout, 0)));
        end = offset + padded_bytes(layout);
    }
    fields.extend(gap(end, bytes));
    format!("[{}]", fields.join(", "))
}
