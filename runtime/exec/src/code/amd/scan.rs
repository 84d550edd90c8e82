//! What a kernel's machine code shows and its metadata does not.

use std::ops::Range;

use super::targets::Family;
use crate::code::encoding::{Instruction, bits, instruction_at, instructions};
use crate::code::mix::Class;

/// Whether the code is seen to read or write LDS. Triton's kernels do so and declare none.
pub fn uses_lds(family: Family, code: &[u8]) -> bool {
    // The rest of the LDS unit's instructions do nothing, or move values between lanes.
    let touches_memory = |word| match family {
        Family::Gfx94 => !matches!(bits(word, 24, 17), 0x14 | 0x3d..=0x3f),
        _ => !matches!(bits(word, 25, 18), 0x14 | 0x35 | 0xb2 | 0xb3 | 0xcd),
    };
    instructions(family, code)
        .map_while(|instruction| instruction)
        .any(|instruction| instruction.class == Class::Lds && touches_memory(instruction.words[0]))
}

/// What an instruction does to the register that holds the low half of the block's address.
enum Effect {
    None,
    /// It loads this range of the block, and perhaps overwrites the register.
    Load(Range<u32>, bool),
    /// The register is overwritten, or the program ends.
    End,
    /// It may go this many words further, and perhaps always does.
    Branch(i16, bool),
    /// It may copy the address, or it is not understood.
    Unknown,
}

/// The ranges of its argument block that a kernel can read, given the scalar register in which
/// the block's address arrives.
///
/// This follows every path until that register is overwritten. It gives an answer only if all
/// that the paths do with the address is load from constant offsets.
pub fn argument_reads(family: Family, code: &[u8], register: u32) -> Option<Vec<Range<u32>>> {
    let (mut reads, mut pending) = (Vec::new(), vec![0]);
    let mut seen = vec![false; code.len() / 4];
    while let Some(at) = pending.pop() {
        if std::mem::replace(seen.get_mut(at)?, true) {
            continue;
        }
        let instruction = instruction_at(family, code, at)?;
        let next = at + instruction.len;
        match effect(family, &instruction, register) {
            Effect::None => pending.push(next),
            Effect::Load(range, overwrites) => {
                reads.push(range);
                pending.extend((!overwrites).then_some(next));
            }
            Effect::End => {}
            Effect::Branch(distance, always) => {
                pending.push(next.checked_add_signed(distance.into())?);
                pending.extend((!always).then_some(next));
            }
            Effect::Unknown => return None,
        }
    }
    Some(reads)
}

fn effect(family: Family, instruction: &Instruction, register: u32) -> Effect {
    const SDWA: u32 = 249;
    let [word, second] = instruction.words;
    let reading = |sources: &[u32]| match sources.contains(&register) {
        true => Effect::Unknown,
        false => Effect::None,
    };
    let three = [bits(second, 8, 0), bits(second, 17, 9), bits(second, 26, 18)];
    match (family, bits(word, 31, 26)) {
        (Family::Gfx94, 0x00..=0x1f) if bits(word, 8, 0) == SDWA => Effect::Unknown,
        (_, 0x00..=0x1f) => reading(&[bits(word, 8, 0)]),
        (_, 0x20..=0x2f) => scalar(family, word, register),
        (Family::Gfx94, 0x30) | (Family::Gfx11 | Family::Gfx12, 0x3d) => {
            scalar_load(family, word, second, register)
        }
        // A source that the opcode does not have is written as register 0.
        (Family::Gfx94, 0x34) => match bits(word, 25, 16) {
            0x140..=0x1bf => reading(&three[..1]),
            0x000..=0x13f | 0x280..=0x37f => reading(&three[..2]),
            _ => reading(&three),
        },
        (Family::Gfx11 | Family::Gfx12, 0x35) => match bits(word, 25, 16) {
            0x180..=0x1ff => reading(&three[..1]),
            0x200..=0x2ff => reading(&three),
            _ => reading(&three[..2]),
        },
        (Family::Gfx11 | Family::Gfx12, 0x32) => reading(&[bits(word, 8, 0), three[0]]),
        (Family::Gfx11 | Family::Gfx12, 0x33) => reading(&three),
        (_, 0x36) => Effect::None,
        (Family::Gfx94 | Family::Gfx11, 0x37) => reading(&[bits(second, 22, 16)]),
        (Family::Gfx12, 0x3b) => reading(&[bits(word, 6, 0)]),
        _ => Effect::Unknown,
    }
}

fn scalar(family: Family, word: u32, register: u32) -> Effect {
    let (to, first, second) = (bits(word, 22, 16), bits(word, 7, 0), bits(word, 15, 8));
    let (end, jump, branches, calls, relative_call) = match family {
        Family::Gfx94 => (0x01, 0x02, 0x04..=0x09, 0x1d..=0x1f, 0x15),
        _ => (0x30, 0x20, 0x21..=0x26, 0x48..=0x4a, 0x14),
    };
    let (escapes, overwrites) = match bits(word, 31, 23) {
        // Program control, whose opcode lies where a destination would.
        0x17f if to == jump || branches.contains(&to) => {
            return Effect::Branch(word as i16, to == jump);
        }
        0x17f => (false, to == end),
        // Comparisons.
        0x17e => (first == register || second == register, false),
        // One source, and the opcode where a second would be. The first two are moves.
        0x17d => (first == register || calls.contains(&second), second <= 1 && to == register),
        // A constant. All but the first, a move, may read their destination.
        0x160 => (false, to == register),
        0x161..=0x17c => (to == register || bits(word, 27, 23) == relative_call, false),
        _ => (first == register || second == register, to == register),
    };
    match (escapes, overwrites) {
        (true, _) => Effect::Unknown,
        (false, true) => Effect::End,
        (false, false) => Effect::None,
    }
}

fn scalar_load(family: Family, word: u32, second: u32, register: u32) -> Effect {
    const NULL: u32 = 0x7c;
    let (opcode, offset, is_constant) = match family {
        Family::Gfx94 => {
            (bits(word, 25, 18), bits(second, 20, 0), word & (1 << 17 | 1 << 14) == 1 << 17)
        }
        Family::Gfx11 => (bits(word, 25, 18), bits(second, 20, 0), bits(second, 31, 25) == NULL),
        Family::Gfx12 => (bits(word, 18, 13), bits(second, 23, 0), bits(second, 31, 25) == NULL),
    };
    let words = match (family, opcode) {
        (_, 0..=4) => 1 << opcode,
        (Family::Gfx12, 5) => 3,
        (Family::Gfx12, 8..=11) => 1,
        _ => return Effect::Unknown,
    };
    let to = bits(word, 12, 6);
    let overwrites = (to..to + words).contains(&register);
    match bits(word, 5, 0) * 2 == register {
        true if is_constant => Effect::Load(offset..offset + 4 * words, overwrites),
        true => Effect::Unknown,
        false if overwrites => Effect::End,
        false => Effect::None,
    }
}
