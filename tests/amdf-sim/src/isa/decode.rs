//! From bytes to text to an operation and its operands.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex};

use hrx_exec::code::amd::targets::Family;

use super::llvm::Disassembler;
use super::table::{self, Operation};
use crate::world::{Failure, Outcome};

// Special registers, at their places in the scalar file.
pub const VCC: usize = 106;
pub const TTMP: usize = 108;
pub const EXEC: usize = 126;
/// Accumulation registers follow the ordinary ones in the vector file.
pub const ACCUMULATORS: usize = 256;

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
    /// Which word of a pair each half of a packed operation reads.
    pub words: [usize; 2],
}

pub struct Instruction {
    pub operation: Operation,
    pub operands: Vec<Operand>,
    pub offset: i64,
    pub len: u64,
    /// The other half of a dual-issue pair, or of an access to two places in LDS.
    pub dual: Option<Box<Instruction>>,
}

pub fn instruction(family: Family, lanes: usize, bytes: &[u8]) -> Outcome<&'static Instruction> {
    type Known = (Disassembler, HashMap<Vec<u8>, &'static Instruction>);
    static KNOWN: LazyLock<Mutex<HashMap<(Family, usize), Known>>> = LazyLock::new(Mutex::default);

    let cpu = match family {
        Family::Gfx94 => "gfx942",
        Family::Gfx11 => "gfx1151",
        Family::Gfx12 => "gfx1201",
    };
    let mut families = KNOWN.lock().unwrap();
    let (llvm, known) = families
        .entry((family, lanes))
        .or_insert_with(|| (Disassembler::new(cpu, lanes), HashMap::new()));
    if let Some(instruction) = known.get(bytes) {
        return Ok(instruction);
    }
    let illegal = || Failure::Fault(format!("an illegal instruction, {bytes:02x?}"));
    // Loom writes a third source that the opcode lacks as the constant 0, which LLVM 19 refuses.
    let mut plain = bytes.to_vec();
    if family != Family::Gfx94 && plain[3] >> 2 == 0x35 && (plain[6] >> 2, plain[7] & 7) == (0, 2) {
        plain[7] &= !7;
    }
    let decoded = llvm.decode(bytes).or_else(|| llvm.decode(&plain));
    let (text, len) = decoded.filter(|(text, _)| text != "s_code_end").ok_or_else(illegal)?;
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
    let (name, mut rest) = text.split_once(' ').unwrap_or((text, ""));
    // gfx11 spells signed products with modifiers, and unsigned ones are not modelled.
    if name.ends_with("_iu8") {
        rest = rest.trim_end_matches(" neg_hi:[1,1,0]").strip_suffix(" neg_lo:[1,1,0]")?;
    }
    if name == "v_mov_b32_dpp" {
        return exchange(rest, len);
    }
    if ["ds_read2_b64", "ds_write2_b64"].contains(&name) {
        return two_accesses(name, rest, len);
    }
    let operation = table::operation(
        &name.trim_end_matches("_e32").trim_end_matches("_e64").replace("v_dual_", "v_"),
    )?;
    let mut instruction =
        Instruction { operation, operands: Vec::new(), offset: 0, len, dual: None };
    if matches!(operation, Operation::Nothing) {
        return Some(instruction);
    }
    let mut high_words = None;
    if let Some((operands, list)) =
        rest.split_once(" op_sel_hi:").filter(|_| name == "v_pk_mul_f32")
    {
        (rest, high_words) = (operands, Some(list.trim_matches(['[', ']']).split(',')));
    }
    for word in rest.split([',', ' ']).filter(|word| !word.is_empty()) {
        match word.strip_prefix("offset:") {
            Some(offset) => instruction.offset = offset.parse().ok()?,
            // Cache policies.
            None if ["glc", "slc", "dlc", "sc0", "sc1", "nt"].contains(&word) => {}
            None if word.starts_with("scope:") => {}
            None => instruction.operands.push(operand(word)?),
        }
    }
    for (operand, word) in
        instruction.operands.iter_mut().skip(1).zip(high_words.into_iter().flatten())
    {
        operand.words[1] = word.parse().ok()?;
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

/// A move from another lane, in the forms that pair lanes off.
fn exchange(text: &str, len: u64) -> Option<Instruction> {
    let text = text.strip_suffix(" row_mask:0xf bank_mask:0xf bound_ctrl:1")?;
    let (registers, control) = text.rsplit_once(' ')?;
    let mask = match control {
        "quad_perm:[1,0,3,2]" => 1,
        "quad_perm:[2,3,0,1]" => 2,
        _ => control.strip_prefix("row_xmask:")?.parse().ok()?,
    };
    let moved = parse(&format!("v_mov_b32 {registers}"), len)?;
    Some(Instruction { operation: Operation::Exchange(mask), ..moved })
}

/// A pair of 8-byte accesses to LDS, whose offsets count in those units.
fn two_accesses(name: &str, text: &str, len: u64) -> Option<Instruction> {
    let (registers, _) = text.split_once(" offset").unwrap_or((text, ""));
    let access = |half: usize| {
        let mut access = parse(&format!("{} {registers}", name.replace('2', "")), len)?;
        if let Some((_, rest)) = text.split_once(&format!("offset{half}:")) {
            access.offset = 8 * rest.split(' ').next()?.parse::<i64>().ok()?;
        }
        match &mut access.operands[..] {
            [Operand { place: Place::Vector(first, _), .. }, _] => *first += 2 * half,
            _ => drop(access.operands.remove(2 - half)),
        }
        Some(access)
    };
    Some(Instruction { dual: Some(Box::new(access(1)?)), ..access(0)? })
}

fn operand(word: &str) -> Option<Operand> {
    const SIGN: u64 = 1 << 31;
    if let Some(constant) = constant(word) {
        return Some(Operand {
            place: Place::Constant(constant),
            clear: 0,
            flip: 0,
            words: [0, 1],
        });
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
            let (file, numbers) = word.split_at(word.find(|c: char| !c.is_ascii_lowercase())?);
            let numbers = numbers.trim_matches(['[', ']']);
            let (first, last) = numbers.split_once(':').unwrap_or((numbers, numbers));
            let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
            match file {
                "ttmp" => Place::Scalar(TTMP + first, last + 1 - first),
                "a" => Place::Vector(ACCUMULATORS + first, last + 1 - first),
                "s" => Place::Scalar(first, last + 1 - first),
                "v" => Place::Vector(first, last + 1 - first),
                _ => return None,
            }
        }
    };
    Some(Operand { place, clear, flip, words: [0, 1] })
}

fn constant(word: &str) -> Option<u64> {
    match word.split_once("0x") {
        Some(("", digits)) => u64::from_str_radix(digits, 16).ok(),
        Some((_, digits)) => u64::from_str_radix(digits, 16).ok().map(u64::wrapping_neg),
        None if word.contains('.') => word.parse::<f32>().ok().map(|value| value.to_bits().into()),
        None => word.parse::<i64>().ok().map(i64::cast_unsigned),
    }
}
