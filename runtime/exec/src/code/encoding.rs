//! Enough of the GPUs' encodings to find each instruction's end and its class.

use super::amd::targets::Family;
use super::mix::{Class, Mix};

/// The operand that says that a constant follows the instruction.
const LITERAL: u32 = 255;

pub struct Instruction {
    pub class: Class,
    /// Its first two words. The second is the next instruction's if it has only one.
    pub words: [u32; 2],
    /// Its length in words.
    pub len: usize,
}

/// The instruction at a word of the code, unless its encoding is unknown or it is cut short.
pub fn instruction_at(family: Family, code: &[u8], at: usize) -> Option<Instruction> {
    let rest = code.as_chunks::<4>().0.get(at..)?;
    let words =
        [rest.first()?, rest.get(1).unwrap_or(&[0; 4])].map(|word| u32::from_le_bytes(*word));
    let decode = match family {
        Family::Gfx94 => gfx9,
        Family::Gfx11 => gfx11,
        Family::Gfx12 => gfx12,
    };
    let (class, len) = decode(words[0], words[1])?;
    (len <= rest.len()).then_some(Instruction { class, words, len })
}

/// The instructions of one function. The last is `None` if it could not be decoded.
pub fn instructions(family: Family, code: &[u8]) -> impl Iterator<Item = Option<Instruction>> {
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let at = next.filter(|at| *at < code.len() / 4)?;
        let instruction = instruction_at(family, code, at);
        next = instruction.as_ref().map(|instruction| at + instruction.len);
        Some(instruction)
    })
}

/// Counts the instructions of one function. There is no answer for another generation, or for
/// code that holds an unknown encoding or ends within an instruction.
pub fn mix(target: &str, code: &[u8]) -> Option<Mix> {
    // Earlier gfx9 GPUs do not run here, but have the same encodings.
    let family = Family::of(target).or(target.starts_with("gfx9").then_some(Family::Gfx94))?;
    instructions(family, code).map(|instruction| Some(instruction?.class)).collect()
}

/// The bits from `high` down to `low`, as the manuals number them.
pub fn bits(word: u32, high: u32, low: u32) -> u32 {
    word >> low & (u32::MAX >> (31 - high + low))
}

/// An instruction's class, and its length in words.
type Decoded = Option<(Class, usize)>;

fn sized(class: Class, words: usize, one_more: bool) -> Decoded {
    Some((class, words + usize::from(one_more)))
}

/// The scalar encodings, which the generations share but for their opcodes. `sopp` and `sopk`
/// classify the two that hold an immediate.
fn scalar(word: u32, sopp: fn(u32) -> Class, sopk: fn(u32) -> Decoded) -> Decoded {
    let [first, second] = [bits(word, 7, 0), bits(word, 15, 8)].map(|source| source == LITERAL);
    match bits(word, 31, 23) {
        0x17f => Some((sopp(bits(word, 22, 16)), 1)),
        0x17d => sized(Class::Scalar, 1, first),
        0x160..=0x17c => sopk(bits(word, 27, 23)),
        _ => sized(Class::Scalar, 1, first || second),
    }
}

fn gfx9(word: u32, _second: u32) -> Decoded {
    const SDWA: u32 = 249;
    const DPP: u32 = 250;
    match bits(word, 31, 26) {
        0x00..=0x1f => {
            let takes_constant = matches!(bits(word, 30, 25), 0x17 | 0x18 | 0x24 | 0x25);
            let extended = matches!(bits(word, 8, 0), SDWA | DPP | LITERAL);
            sized(Class::Vector, 1, takes_constant || extended)
        }
        0x20..=0x2f => scalar(
            word,
            |op| match op {
                0x0a => Class::Barrier,
                0x0c => Class::Wait,
                _ => Class::Scalar,
            },
            |op| sized(Class::Scalar, 1, op == 0x14),
        ),
        0x34 => match (bits(word, 31, 23), bits(word, 22, 16)) {
            // Two moves of accumulation registers lie among the matrix opcodes.
            (0x1a7, 0x3e..=0x57 | 0x5a..) => Some((Class::Matrix, 2)),
            _ => Some((Class::Vector, 2)),
        },
        0x36 => Some((Class::Lds, 2)),
        0x30 | 0x37 | 0x38 | 0x3a | 0x3c => Some((Class::Memory, 2)),
        _ => None,
    }
}

fn gfx11(word: u32, second: u32) -> Decoded {
    // The three forms of DPP take one more word too.
    let extended = |source| matches!(source, 233 | 234 | 250 | LITERAL);
    let three_sources = extended(bits(second, 8, 0))
        || [bits(second, 17, 9), bits(second, 26, 18)].contains(&LITERAL);
    match bits(word, 31, 26) {
        // Scalar multiply-adds with a constant.
        0x28 if matches!(bits(word, 29, 23), 0x45 | 0x46) => Some((Class::Scalar, 2)),
        0x00..=0x1f => {
            let takes_constant = matches!(bits(word, 30, 25), 0x2c | 0x2d | 0x37 | 0x38);
            sized(Class::Vector, 1, takes_constant || extended(bits(word, 8, 0)))
        }
        0x20..=0x2f => scalar(
            word,
            |op| match op {
                0x08..=0x0b => Class::Wait,
                0x3d => Class::Barrier,
                _ => Class::Scalar,
            },
            |op| match op {
                0x18..=0x1b => Some((Class::Wait, 1)),
                _ => sized(Class::Scalar, 1, op == 0x13),
            },
        ),
        // Two operations, issued as one.
        0x32 => {
            let ops = [bits(word, 25, 22), bits(word, 21, 17)];
            let literal = [bits(word, 8, 0), bits(second, 8, 0)].contains(&LITERAL);
            sized(Class::Vector, 2, literal || ops.iter().any(|op| matches!(op, 1 | 2)))
        }
        0x33 if bits(word, 31, 24) == 0xcc => {
            let is_matrix = matches!(bits(word, 22, 16), 0x40..=0x5a);
            sized(if is_matrix { Class::Matrix } else { Class::Vector }, 2, three_sources)
        }
        0x35 => sized(Class::Vector, 2, three_sources),
        0x36 => Some((Class::Lds, 2)),
        0x37 | 0x38 | 0x3a | 0x3d => Some((Class::Memory, 2)),
        0x3c => sized(Class::Memory, 2, word & 1 != 0),
        _ => None,
    }
}

/// gfx11 with longer memory instructions, a wait for each counter, and a barrier in two halves.
fn gfx12(word: u32, second: u32) -> Decoded {
    match (bits(word, 31, 26), bits(word, 31, 23), bits(word, 22, 16)) {
        (0x31 | 0x34 | 0x39 | 0x3b, ..) => Some((Class::Memory, 3)),
        (0x37 | 0x38 | 0x3a | 0x3c, ..) => None,
        (_, 0x17f, 0x14) => Some((Class::Barrier, 1)),
        (_, 0x17f, 0x40..=0x49) => Some((Class::Wait, 1)),
        (_, 0x17d, _) if matches!(bits(word, 15, 8), 0x4e | 0x4f) => Some((Class::Barrier, 1)),
        _ => gfx11(word, second),
    }
}
