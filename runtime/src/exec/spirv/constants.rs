//! Specialisation constants: setting them, and working out what is derived from them.

use ::spirv::{Decoration, Op};

use super::types::{Index, Type};
use super::{Instruction, Module};
use crate::exec::{ElementType, Error, Result, Scalar};

/// One of a module's specialisation constants.
pub(super) struct Specialisable<'a> {
    pub spec_id: u32,
    pub name: &'a str,
    /// Absent for a boolean.
    element: Option<ElementType>,
    bits: u64,
    /// Where its instruction's operands start.
    at: usize,
    operands: usize,
}

impl Specialisable<'_> {
    pub fn value(&self) -> String {
        match self.element {
            Some(element) => Scalar::from_bits(element, self.bits).to_string(),
            None => (self.bits != 0).to_string(),
        }
    }
}

pub(super) fn specialisable<'a>(
    module: &'a Module,
    index: &'a Index<'_>,
) -> impl Iterator<Item = Specialisable<'a>> {
    module.instructions().filter_map(|Instruction { op, operands, at }| {
        let (Some(Op::SpecConstant | Op::SpecConstantTrue | Op::SpecConstantFalse), &[of, id, ..]) =
            (op, operands)
        else {
            return None;
        };
        Some(Specialisable {
            spec_id: index.decoration((id, None), Decoration::SpecId)?,
            name: index.name((id, None)),
            element: if let Type::Number(element) = index.get(of)? { Some(element) } else { None },
            bits: *index.values.get(&id)?,
            at,
            operands: operands.len(),
        })
    })
}

impl Module {
    /// Changes the default of the specialisation constant with this id or name, so that the code
    /// and its report are complete by themselves.
    pub fn specialise(&mut self, which: &str, value: &str) -> Result<()> {
        let refuse = |reason: String| Error::InvalidSetting {
            name: format!("spec.{which}"),
            value: value.into(),
            reason,
        };
        let index = Index::new(self)?;
        let all: Vec<_> = specialisable(self, &index).collect();
        let named = all.iter().find(|constant| !which.is_empty() && constant.name == which);
        let spec_id = named.map(|constant| constant.spec_id).or(which.parse().ok());
        // `local_size_x_id` and a `constant_id` may share an id.
        let matching = all.iter().filter(|constant| Some(constant.spec_id) == spec_id);
        let places: Vec<_> =
            matching.map(|constant| (constant.element, constant.at, constant.operands)).collect();
        if places.is_empty() {
            let ids: Vec<_> = all
                .iter()
                .map(|constant| {
                    format!("{} {}", constant.spec_id, constant.name).trim_end().to_owned()
                })
                .collect();
            return Err(refuse(format!(
                "the kernel's specialisation constants are [{}]",
                ids.join(", ")
            )));
        }
        for (element, at, operands) in places {
            let Some(element) = element else {
                let op = match value.trim() {
                    "true" | "1" => Op::SpecConstantTrue,
                    "false" | "0" => Op::SpecConstantFalse,
                    _ => return Err(refuse("it takes true or false".into())),
                };
                self.words[at - 1] = self.words[at - 1] & !0xffff | op as u32;
                continue;
            };
            let scalar = Scalar::parse(element, value)
                .ok_or_else(|| refuse(format!("it takes a value of type {element}")))?;
            // SPIR-V extends the sign of a narrow integer.
            let bits = match element {
                ElementType::I8 | ElementType::I16 => scalar.to_f64() as i64 as u64,
                _ => scalar.bits(),
            };
            for (word, half) in self.words[at + 2..at + operands].iter_mut().zip([bits, bits >> 32])
            {
                *word = half as u32;
            }
        }
        Ok(())
    }
}

/// Evaluates an `OpSpecConstantOp` on 32-bit integers, which is what sizes are made from.
pub(super) fn evaluate(index: &Index<'_>, op: u32, inputs: &[u32]) -> Option<u64> {
    let op = Op::from_u32(op)?;
    if let (Op::CompositeExtract, &[composite, part]) = (op, inputs) {
        return index.values.get(index.composites.get(&composite)?.get(part as usize)?).copied();
    }
    let input = |at: usize| index.values.get(inputs.get(at)?).map(|&value| value as u32);
    let (a, b) = (input(0)?, input(1));
    let signed = |apply: fn(i32, i32) -> Option<i32>| Some(apply(a as i32, b? as i32)? as u32);
    let value = match op {
        Op::UConvert | Op::SConvert => a,
        Op::SNegate => a.wrapping_neg(),
        Op::Not => !a,
        Op::LogicalNot => (a == 0).into(),
        Op::IAdd => a.wrapping_add(b?),
        Op::ISub => a.wrapping_sub(b?),
        Op::IMul => a.wrapping_mul(b?),
        Op::UDiv => a.checked_div(b?)?,
        Op::UMod => a.checked_rem(b?)?,
        Op::SDiv => signed(i32::checked_div)?,
        Op::SRem => signed(i32::checked_rem)?,
        Op::SMod => signed(i32::checked_rem_euclid)?,
        Op::ShiftLeftLogical => a.checked_shl(b?)?,
        Op::ShiftRightLogical => a.checked_shr(b?)?,
        Op::ShiftRightArithmetic => (a as i32).checked_shr(b?)? as u32,
        Op::BitwiseAnd | Op::LogicalAnd => a & b?,
        Op::BitwiseOr | Op::LogicalOr => a | b?,
        Op::BitwiseXor => a ^ b?,
        Op::IEqual | Op::LogicalEqual => (a == b?).into(),
        Op::INotEqual | Op::LogicalNotEqual => (a != b?).into(),
        Op::ULessThan => (a < b?).into(),
        Op::ULessThanEqual => (a <= b?).into(),
        Op::UGreaterThan => (a > b?).into(),
        Op::UGreaterThanEqual => (a >= b?).into(),
        Op::SLessThan => signed(|a, b| Some((a < b).into()))?,
        Op::SLessThanEqual => signed(|a, b| Some((a <= b).into()))?,
        Op::SGreaterThan => signed(|a, b| Some((a > b).into()))?,
        Op::SGreaterThanEqual => signed(|a, b| Some((a >= b).into()))?,
        Op::Select => input(if a != 0 { 1 } else { 2 })?,
        _ => return None,
    };
    Some(value.into())
}
