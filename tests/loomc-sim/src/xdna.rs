//! Writes NPU images in upstream's format, version 2, holding the simulator's [commands].
//!
//! It follows `runtime/src/iree/hal/drivers/amd/xdna/image/README.md` in ROCm/hrx-system, and
//! shares nothing with the loader. The fields are public, so that tests can spoil them.
//!
//! [commands]: crate::commands

#![allow(missing_docs, reason = "the fields are those of the format")]

use crate::commands::{CONTROL_BITS, INSTRUCTION_ALIGNMENT, SET_UP};

pub const READ: u16 = 1;
pub const WRITE: u16 = 2;
/// What [`Reach::Table`] holds.
pub const TABLE: [u32; 4] = [1000, 2000, 3000, 0];
const TABLE_OFFSET: u32 = 128;

/// What a DMA descriptor points at.
#[derive(Clone, Copy)]
pub enum Reach {
    /// A binding, and an offset in it.
    Binding(u32, i64),
    /// A table in the image's own storage.
    Table,
}

#[derive(Clone)]
pub struct Allocation {
    pub domain: u32,
    pub flags: u32,
    pub bytes: u64,
    pub alignment: u64,
    /// Each load's offset, its size in memory, and its bytes in the file.
    pub loads: Vec<(u32, u32, Vec<u8>)>,
}

#[derive(Clone, Copy, Default)]
pub struct Binding {
    /// The kind, the address space, the access and the usage.
    pub kinds: [u16; 4],
    pub min_bytes: u64,
    pub alignment: u64,
    pub offsets: [u64; 2],
}

#[derive(Clone, Copy)]
pub struct Relocation {
    pub destination: u32,
    pub source: u32,
    pub offset: u32,
    pub kind: u32,
    pub addend: i64,
    pub range: [u64; 2],
    pub alignment: u64,
}

/// An image with one entry, which uses every allocation.
#[derive(Clone)]
pub struct Image {
    pub name: String,
    pub version: u16,
    /// Six letters, then a revision.
    pub profile: [u8; 8],
    pub columns: u16,
    pub allocations: Vec<Allocation>,
    pub bindings: Vec<Binding>,
    pub fixed: Vec<Relocation>,
    pub bound: Vec<Relocation>,
    pub invocations: Vec<[u32; 4]>,
}

macro_rules! pack {
    ($out:ident: $($value:expr),* $(,)?) => {{ $($out.extend($value.to_le_bytes());)* }};
}

impl Image {
    /// Each binding is its access, or zero if it is unused, and its size. Each command is an
    /// opcode, a count and its descriptors.
    ///
    /// As in the real compiler's images, a second invocation repeats the work without the set-up.
    pub fn new(name: &str, bindings: &[(u16, u32)], commands: &[(u32, u32, &[Reach])]) -> Self {
        let columns = 2;
        let (mut code, mut fixed, mut bound) = (Vec::new(), Vec::new(), Vec::new());
        pack!(code: SET_UP, u32::from(columns), 0u64, 0u64, 0u64);
        for (opcode, count, reaches) in commands {
            for (offset, reach) in (code.len() as u32 + 8..).step_by(8).zip(*reaches) {
                let (list, source, addend) = match *reach {
                    Reach::Binding(index, addend) => (&mut bound, index, addend),
                    Reach::Table => (&mut fixed, 1, TABLE_OFFSET.into()),
                };
                let range = [0, (1 << 48) - 64];
                list.push(Relocation {
                    destination: 0,
                    source,
                    offset,
                    kind: 1,
                    addend,
                    range,
                    alignment: 4,
                });
            }
            pack!(code: opcode, count, CONTROL_BITS, CONTROL_BITS, CONTROL_BITS);
        }
        let (len, again) = (code.len() as u32, INSTRUCTION_ALIGNMENT);
        let loads = vec![(again, len - 32, code[32..].to_vec()), (0, len, code)];
        // The table's last word is left to the zero fill.
        let table = TABLE[..3].iter().flat_map(|word| word.to_le_bytes()).collect();
        let binding = |&(access, bytes): &(u16, u32)| match access {
            0 => Binding::default(),
            _ => Binding {
                kinds: [1, 1, access, 5],
                min_bytes: bytes.into(),
                alignment: 64,
                offsets: [0, u64::MAX],
            },
        };
        Self {
            name: name.into(),
            version: 2,
            profile: *b"SXHALO\x00\x01",
            columns,
            allocations: vec![
                Allocation {
                    domain: 1,
                    flags: 0,
                    bytes: (again + len).into(),
                    alignment: again.into(),
                    loads: loads.into_iter().rev().collect(),
                },
                Allocation {
                    domain: 2,
                    flags: 1,
                    bytes: 256,
                    alignment: 64,
                    loads: vec![(TABLE_OFFSET, 16, table)],
                },
            ],
            bindings: bindings.iter().map(binding).collect(),
            fixed,
            bound,
            invocations: vec![[0, 0, len, 1], [0, again, len - 32, 1]],
        }
    }

    fn metadata(&self) -> Vec<u8> {
        let [allocations, bindings, fixed, bound, invocations, name] = [
            self.allocations.len(),
            self.bindings.len(),
            self.fixed.len(),
            self.bound.len(),
            self.invocations.len(),
            self.name.len(),
        ]
        .map(|count| count as u32);
        let (profile, firmware) =
            (u64::from_be_bytes(self.profile), u64::from_be_bytes(*b"NPU2\x00\x06\x00\x0c"));
        let mut out = b"XDNA".to_vec();
        pack!(out: self.version, 1u16, 3u32, 1u32, profile, firmware, self.columns, 6u16);
        pack!(out: allocations, allocations, 1u32, bindings, fixed + bound, invocations, name);
        let mut first = 1;
        for Allocation { domain, flags, bytes, alignment, loads } in &self.allocations {
            pack!(out: domain, flags, bytes, alignment, u32::from(first), loads.len() as u32);
            first += loads.len() as u16;
        }
        (0..allocations).for_each(|ordinal| pack!(out: ordinal));
        pack!(out: 0u32, name, 0u32, allocations, 0u32, bindings);
        pack!(out: 0u32, fixed, fixed, bound, 0u32, invocations);
        for Binding { kinds, min_bytes, alignment, offsets } in &self.bindings {
            kinds.iter().for_each(|kind| pack!(out: kind));
            pack!(out: min_bytes, alignment, offsets[0], offsets[1]);
        }
        for row in self.fixed.iter().chain(&self.bound) {
            pack!(out: row.destination, row.source, row.offset, row.kind);
            pack!(out: row.addend, row.range[0], row.range[1], row.alignment);
        }
        self.invocations.iter().flatten().for_each(|word| pack!(out: word));
        out.extend(self.name.bytes());
        out
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let metadata = self.metadata();
        let mut segments = vec![(0x6c58_4408u32, 0u32, 0, metadata.len() as u32, &metadata)];
        for (ordinal, allocation) in (0..).zip(&self.allocations) {
            segments.extend(
                allocation.loads.iter().map(|(at, size, bytes)| (1, ordinal, *at, *size, bytes)),
            );
        }
        let mut out = b"\x7fELF\x01\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
        pack!(out: 2u16, 264u16, 1u32, 0u32, 52u32, 0u32, 3u32);
        pack!(out: 52u16, 32u16, segments.len() as u16, 0u16, 0u16, 0u16);
        let mut payload = Vec::new();
        for (kind, ordinal, at, size, bytes) in &segments {
            payload.resize(payload.len().next_multiple_of(4), 0);
            let offset = (52 + 32 * segments.len() + payload.len()) as u32;
            pack!(out: kind, offset, at, ordinal, bytes.len() as u32, size, 4u32, 4u32);
            payload.extend(*bytes);
        }
        [out, payload].concat()
    }
}
