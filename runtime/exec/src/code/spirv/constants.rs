//! Specialisation constants: setting them, and working out what is derived from them.

use std::collections::HashMap;

use ::spirv::{Decoration, Op};

use super::types::{Index, Type};
use super::{Instruction, Module};
use crate::error::{Error, Result};
use crate::types::array::Scalar;
use crate::types::element::ElementType;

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

    /// The words of the module that give it this value, each with its position.
    fn words_for(&self, value: &str, module: &Module) -> Result<Vec<(usize, u32)>, String> {
        let Self { element, at, operands, .. } = *self;
        let Some(element) = element else {
            let op = match value.trim() {
                "true" | "1" => Op::SpecConstantTrue,
                "false" | "0" => Op::SpecConstantFalse,
                _ => return Err("it takes true or false".into()),
            };
            return Ok(vec![(at - 1, module.words[at - 1] & !0xffff | op as u32)]);
        };
        let scalar = Scalar::parse(element, value)
            .ok_or_else(|| format!("it takes a value of type {element}"))?;
        // SPIR-V extends the sign of a narrow integer.
        let bits = match element {
            ElementType::I8 | ElementType::I16 => scalar.to_f64() as i64 as u64,
            _ => scalar.bits(),
        };
        Ok((at + 2..at + operands).zip([bits as u32, (bits >> 32) as u32]).collect())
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
    /// Changes the defaults of the specialisation constants with these ids or names, so that the
    /// code and its report are complete by themselves.
    pub fn specialise(&mut self, settings: &[(String, String)]) -> Result<()> {
        let index = Index::new(self)?;
        let all: Vec<_> = specialisable(self, &index).collect();
        let named = all.iter().rev().filter(|constant| !constant.name.is_empty());
        let ids: HashMap<_, _> = named.map(|constant| (constant.name, constant.spec_id)).collect();
        // `local_size_x_id` and a `constant_id` may share an id.
        let mut by_id = HashMap::<_, Vec<_>>::new();
        for constant in &all {
            by_id.entry(constant.spec_id).or_default().push(constant);
        }
        let mut changes = Vec::new();
        for (which, value) in settings {
            let refuse = |reason: String| Error::InvalidSetting {
                name: format!("spec.{which}"),
                value: value.clone(),
                reason,
            };
            let id = ids.get(which.as_str()).copied().or(which.parse().ok());
            let Some(constants) = id.and_then(|id| by_id.get(&id)) else {
                let label = |constant: &Specialisable<'_>| {
                    format!("{} {}", constant.spec_id, constant.name).trim_end().to_owned()
                };
                let known = all.iter().map(label).collect::<Vec<_>>().join(", ");
                return Err(refuse(format!("the kernel's specialisation constants are [{known}]")));
            };
            for constant in constants {
                changes.extend(constant.words_for(value, self).map_err(refuse)?);
            }
        }
        for (at, word) in changes {
            self.words[at] = word;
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
        // The result has the divisor's sign.
        Op::SMod => signed(|a, b| {
            a.checked_rem(b)
                .map(|rest| if rest != 0 && (rest < 0) != (b < 0) { rest + b } else { rest })
        })?,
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

impl Module {
    /// The bits of the specialisation constant with this name, if there is one.
    pub fn specialisation_constant(&self, name: &str) -> Result<Option<u64>> {
        let index = Index::new(self)?;
        let found = specialisable(self, &index).find(|constant| constant.name == name);
        Ok(found.map(|constant| constant.bits))
    }
}
