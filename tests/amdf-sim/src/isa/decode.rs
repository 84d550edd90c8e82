//! From bytes to text to an operation and its operands.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use super::llvm::Disassembler;
use super::table::{self, Operation};
use crate::discovery::Model;
use crate::world::{Failure, Outcome};

// Special registers, at their places in the scalar file.
pub const VCC: usize = 106;
pub const EXEC: usize = 126;

#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// The first register and how many there are.
    Scalar(usize, usize),
    Vector(usize, usize),
    Constant(u64),
    /// `null` or `off`: it reads as zero, and writes to it are dropped.
    Nowhere,
}

#[derive(Clone, Copy)]
pub struct Operand {
    pub place: Place,
    /// The bits to clear and then to flip, for `|x|` and `-x` on an f32.
    pub clear: u64,
    pub flip: u64,
}

pub struct Instruction {
    pub operation: Operation,
    pub operands: Vec<Operand>,
    pub offset: i64,
    pub len: u64,
    /// The other half of a dual-issue pair.
    pub dual: Option<Box<Instruction>>,
}

pub fn instruction(model: Model, bytes: &[u8]) -> Outcome<&'static Instruction> {
    type Known = (Disassembler, HashMap<Vec<u8>, &'static Instruction>);
    static KNOWN: LazyLock<Mutex<HashMap<Model, Known>>> = LazyLock::new(Mutex::default);

    let mut models = KNOWN.lock().unwrap();
    let (llvm, known) =
        models.entry(model).or_insert_with(|| (Disassembler::new(model.name()), HashMap::new()));
    if let Some(instruction) = known.get(bytes) {
        return Ok(instruction);
    }
    let illegal = || Failure::Fault(format!("an illegal instruction, {bytes:02x?}"));
    let (text, len) =
        llvm.decode(bytes).filter(|(text, _)| text != "s_code_end").ok_or_else(illegal)?;
    let instruction =
        parse(&text, len).ok_or_else(|| misuse!("the instruction `{text}` is not modelled"))?;
    Ok(known.entry(bytes.to_vec()).or_insert(Box::leak(Box::new(instruction))))
}

fn parse(text: &str, len: u64) -> Option<Instruction> {
    if let Some((first, second)) = text.split_once(" :: ") {
        return Some(Instruction {
            dual: Some(Box::new(parse(second, len)?)),
            ..parse(first, len)?
        });
    }
    // gfx11 spells a signed dot product with modifiers.
    if let Some(rest) = text.strip_prefix("v_dot4_i32_iu8") {
        return parse(&format!("v_dot4_i32_i8{}", rest.strip_suffix("neg_lo:[1,1,0]")?), len);
    }
    let (name, rest) = text.split_once(' ').unwrap_or((text, ""));
    let operation = table::operation(
        &name.trim_end_matches("_e32").trim_end_matches("_e64").replace("v_dual_", "v_"),
    )?;
    let mut instruction =
        Instruction { operation, operands: Vec::new(), offset: 0, len, dual: None };
    if matches!(operation, Operation::Nothing) {
        return Some(instruction);
    }
    for word in rest.split([',', ' ']).filter(|word| !word.is_empty()) {
        match word.strip_prefix("offset:") {
            Some(offset) => instruction.offset = offset.parse().ok()?,
            // Cache policies.
            None if ["glc", "slc", "dlc", "sc0", "sc1", "nt"].contains(&word) => {}
            None => instruction.operands.push(operand(word)?),
        }
    }
    // Its constant is printed as 16 bits.
    if name.starts_with("s_cmpk_")
        && name.ends_with("i32")
        && let Place::Constant(value) = &mut instruction.operands[1].place
    {
        *value = *value as i16 as u64;
    }
    Some(instruction)
}

fn operand(word: &str) -> Option<Operand> {
    const SIGN: u64 = 1 << 31;
    if let Some(constant) = constant(word) {
        return Some(Operand { place: Place::Constant(constant), clear: 0, flip: 0 });
    }
    let (word, flip) = word.strip_prefix('-').map_or((word, 0), |word| (word, SIGN));
    let (word, clear) =
        word.strip_prefix('|').map_or((word, 0), |word| (word.trim_end_matches('|'), SIGN));
    let place = match word {
        "null" | "off" => Place::Nowhere,
        "vcc" => Place::Scalar(VCC, 2),
        "vcc_lo" => Place::Scalar(VCC, 1),
        "vcc_hi" => Place::Scalar(VCC + 1, 1),
        "exec" => Place::Scalar(EXEC, 2),
        "exec_lo" => Place::Scalar(EXEC, 1),
        _ => {
            let numbers = word.get(1..)?.trim_matches(['[', ']']);
            let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
            let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
            match &word[..1] {
                "s" => Place::Scalar(first, last + 1 - first),
                "v" => Place::Vector(first, last + 1 - first),
                _ => return None,
            }
        }
    };
    Some(Operand { place, clear, flip })
}

fn constant(word: &str) -> Option<u64> {
    match word.split_once("0x") {
        Some(("", digits)) => u64::from_str_radix(digits, 16).ok(),
        Some((_, digits)) => u64::from_str_radix(digits, 16).ok().map(u64::wrapping_neg),
        None if word.contains('.') => word.parse::<f32>().ok().map(|value| value.to_bits().into()),
        None => word.parse::<i64>().ok().map(i64::cast_unsigned),
    }
}
