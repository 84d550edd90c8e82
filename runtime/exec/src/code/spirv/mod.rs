//! Reading SPIR-V: its structure, its constants and types, and a kernel's interface.

mod constants;
mod layout;
mod reflect;
mod types;

use ::spirv::Op;

pub(crate) use reflect::{Reflection, Slot};

use crate::error::{Error, Result};
use crate::types::format::Format;

const HEADER_WORDS: usize = 5;

/// The Vulkan targets, oldest first, each with its minor version and the newest minor version of
/// SPIR-V that it takes.
pub(crate) const TARGETS: [(&str, u32, u32); 5] = [
    ("vulkan1.0", 0, 0),
    ("vulkan1.1", 1, 3),
    ("vulkan1.2", 2, 5),
    ("vulkan1.3", 3, 6),
    ("vulkan1.4", 4, 6),
];

fn invalid(reason: impl Into<String>) -> Error {
    Error::InvalidArtifact { format: Format::Spirv, reason: reason.into() }
}

/// A module whose instructions are whole and whose functions are all there.
pub(crate) struct Module {
    words: Vec<u32>,
}

#[derive(Clone, Copy)]
struct Instruction<'a> {
    /// Absent for an instruction that is newer than this code.
    op: Option<Op>,
    operands: &'a [u32],
    /// Where the operands start in the module.
    at: usize,
}

impl Module {
    pub fn parse(code: &[u8]) -> Result<Self> {
        let truncated = || Error::TruncatedArtifact { format: Format::Spirv, bytes: code.len() };
        let (words, []) = code.as_chunks() else { return Err(truncated()) };
        let module = Self { words: words.iter().copied().map(u32::from_le_bytes).collect() };
        let mut at = HEADER_WORDS;
        while let Some(word) = module.words.get(at) {
            if word >> 16 == 0 {
                return Err(invalid(format!("the instruction at byte {} has no length", at * 4)));
            }
            at += (word >> 16) as usize;
        }
        if at != module.words.len() {
            return Err(truncated());
        }
        // Functions come last, so a cut between two instructions leaves one open or undefined.
        let (mut defined, mut needed, mut open) =
            (std::collections::HashSet::new(), Vec::new(), true);
        for Instruction { op, operands, .. } in module.instructions() {
            match (op, operands) {
                (Some(Op::EntryPoint), [_, function, ..])
                | (Some(Op::FunctionCall), [_, _, function, ..]) => {
                    needed.push(function);
                }
                (Some(Op::Function), [_, function, ..]) => {
                    defined.insert(function);
                    open = true;
                }
                (Some(Op::FunctionEnd), _) => open = false,
                _ => {}
            }
        }
        if open || !needed.iter().all(|function| defined.contains(function)) {
            return Err(truncated());
        }
        Ok(module)
    }

    pub fn words(&self) -> &[u32] {
        &self.words
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    /// The oldest Vulkan target that takes this version of SPIR-V.
    pub fn oldest_target(&self) -> Result<&'static str> {
        let [_, minor, major, _] = self.words[1].to_le_bytes();
        let target = TARGETS.iter().find(|target| major == 1 && u32::from(minor) <= target.2);
        target
            .map(|target| target.0)
            .ok_or_else(|| invalid(format!("its version, {major}.{minor}, is unknown")))
    }

    fn instructions(&self) -> impl Iterator<Item = Instruction<'_>> {
        let mut next = HEADER_WORDS;
        std::iter::from_fn(move || {
            let word = self.words.get(next)?;
            let at = next + 1;
            next += (word >> 16) as usize;
            Some(Instruction {
                op: Op::from_u32(word & 0xffff),
                operands: &self.words[at..next],
                at,
            })
        })
    }
}

/// The string that starts these operands, and the operands after it.
fn string(operands: &[u32]) -> (String, &[u32]) {
    let bytes: Vec<u8> =
        operands.iter().flat_map(|word| word.to_le_bytes()).take_while(|&byte| byte != 0).collect();
    let rest = operands.get(bytes.len() / 4 + 1..).unwrap_or_default();
    (String::from_utf8_lossy(&bytes).into_owned(), rest)
}
