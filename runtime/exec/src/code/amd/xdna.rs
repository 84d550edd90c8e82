//! NPU images: ELF32 files with XDNA metadata, version 2.
//!
//! The format is specified in ROCm/hrx-system, in
//! `runtime/src/iree/hal/drivers/amd/xdna/image/README.md`. Commands stay opaque.

use std::ops::Range;

use super::{
    ImageError, MAX_LOADED_BYTES, Result, Row, at_most, choose, fits, inside, slice, valid,
};

const VERSION: u16 = 2;
const EM_AIE: u16 = 264;
const PT_METADATA: u32 = 0x6c58_4408;
const PT_LOAD: u32 = 1;
const PF_R: u32 = 4;
const MAX_HEADERS: u16 = 4096;
const MAX_METADATA_BYTES: u64 = 16 << 20;
const SHIM_ADDRESS: u32 = 1;
/// The addresses that a DMA descriptor can hold.
const MAX_ADDRESS: u64 = (1 << 48) - 1;

/// Each target's device profile, as its compiler writes it into an image: `SXHALO` or `STRIX`,
/// then a revision.
pub const PROFILES: &[(u64, &str)] = &[
    (0x5358_4841_4c4f_0001, "amd.xdna.strix_halo.17f0_11"),
    (0x5354_5249_5800_0001, "amd.xdna.strix.17f0_10"),
];
const PROFILE_REVISION: u32 = 1;
const FIRMWARE_ABI: u64 = 0x4e50_5532_0006_000c;

/// What an image must fit.
#[derive(Clone, Copy)]
pub struct Array {
    pub columns: u32,
    pub rows: u32,
    pub instruction_alignment: u32,
    pub max_instruction_bytes: u64,
}

/// One entry of an image, checked and ready to be copied to a device.
#[derive(Debug)]
pub struct Xdna {
    pub name: String,
    pub target: String,
    pub columns: u32,
    rows: u32,
    /// The memory that the entry needs, in the order that relocations count it.
    pub storage: Vec<Storage>,
    /// `None` keeps the place of an argument that the kernel does not use.
    pub bindings: Vec<Option<Binding>>,
    /// Invocation zero, which sets the array up from nothing.
    pub command: Command,
    fixed: Vec<Relocation>,
    bound: Vec<Relocation>,
    file: Vec<u8>,
}

#[derive(Debug, Clone)]
pub struct Storage {
    /// Firmware fetches commands from it. Otherwise the array's DMA engines reach it.
    pub commands: bool,
    pub bytes: u64,
    pub alignment: u64,
    immutable: bool,
    loads: Vec<Load>,
}

#[derive(Debug, Clone)]
struct Load {
    file: Range<usize>,
    /// Where it goes. What the file leaves over is zero.
    memory: Range<u64>,
}

#[derive(Debug, Clone, Copy)]
pub struct Binding {
    pub reads: bool,
    pub writes: bool,
    /// The host must see it without cache control.
    pub coherent: bool,
    pub min_bytes: u64,
    pub alignment: u64,
    pub min_offset: u64,
    pub max_offset: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Command {
    pub storage: usize,
    pub offset: u64,
    pub bytes: u64,
}

#[derive(Debug)]
struct Relocation {
    storage: usize,
    offset: u64,
    source: usize,
    addend: i64,
    min: u64,
    max: u64,
    alignment: u64,
}

impl Xdna {
    /// Reads the entry called `entry`, or the only one.
    pub fn parse(bytes: &[u8], entry: Option<&str>) -> Result<Self> {
        let headers = program_headers(bytes)?;
        let tables = Tables::parse(slice(
            bytes,
            headers[0].u32(4).into(),
            headers[0].u32(16).into(),
            "metadata",
        )?)?;
        let target = tables.target()?;
        let (columns, rows) = (tables.header.u16(32).into(), tables.header.u16(34).into());
        let allocations = allocations(&tables.allocations, &headers)?;
        let names = tables.entry_names()?;
        let index = choose(names.iter().copied(), entry)?;
        let entry = tables.entries[index];

        let mut storage = Vec::new();
        let uses = owned(&tables.uses, entry, 8);
        valid(uses.is_sorted_by(|a, b| a.u32(0) < b.u32(0)), "allocation order")?;
        for used in uses {
            let allocation = allocations.get(used.u32(0) as usize);
            storage
                .push(allocation.ok_or(ImageError::Invalid { field: "allocation use" })?.clone());
        }
        at_most(storage.iter().map(|s| s.bytes + s.alignment).sum(), MAX_LOADED_BYTES, "storage")?;

        let bindings =
            owned(&tables.bindings, entry, 16).iter().map(binding).collect::<Result<Vec<_>>>()?;
        let fixed = relocations(owned(&tables.relocations, entry, 24), &storage)?;
        let bound = relocations(owned(&tables.relocations, entry, 32), &storage)?;
        valid(
            fixed.iter().all(|r| storage.get(r.source).is_some_and(|s| !s.commands)),
            "relocation source",
        )?;
        valid(
            bound.iter().all(|r| matches!(bindings.get(r.source), Some(Some(_)))),
            "relocation source",
        )?;
        valid(
            bound.iter().all(|r| !storage[r.storage].immutable),
            "relocation of immutable storage",
        )?;
        let mut fields: Vec<_> =
            fixed.iter().chain(&bound).map(|r| (r.storage, r.offset)).collect();
        fields.sort_unstable();
        if fields.windows(2).any(|pair| pair[0].0 == pair[1].0 && pair[0].1 + 8 > pair[1].1) {
            return Err(ImageError::Overlap { parts: "relocated fields" });
        }

        let invocations = owned(&tables.invocations, entry, 40);
        valid(
            invocations.iter().all(|row| (row.u32(12) as usize) < invocations.len()),
            "continuation",
        )?;
        let commands =
            invocations.iter().map(|row| command(*row, &storage)).collect::<Result<Vec<_>>>()?;
        let command = *commands.first().ok_or(ImageError::Invalid { field: "invocation count" })?;

        let name = names[index].to_owned();
        Ok(Self {
            name,
            target,
            columns,
            rows,
            storage,
            bindings,
            command,
            fixed,
            bound,
            file: bytes.to_vec(),
        })
    }

    /// Checks what depends on the device.
    pub fn fits(&self, array: Array) -> Result<()> {
        valid(
            (1..=array.columns).contains(&self.columns) && self.rows == array.rows,
            "number of columns or rows",
        )?;
        let alignment = u64::from(array.instruction_alignment.max(1));
        let aligned = self.storage[self.command.storage].alignment >= alignment;
        valid(aligned && self.command.offset.is_multiple_of(alignment), "command alignment")?;
        at_most(self.command.bytes, array.max_instruction_bytes, "command")
    }

    /// Whether storage number `index` changes with the bindings.
    pub fn is_bound(&self, index: usize) -> bool {
        self.bound.iter().any(|relocation| relocation.storage == index)
    }

    /// Fills `memory` with storage number `index`, given the address of each piece of storage
    /// and of each binding.
    pub fn load(
        &self,
        index: usize,
        memory: &mut [u8],
        storage: &[u64],
        bindings: &[u64],
    ) -> Result<()> {
        memory.fill(0);
        for load in &self.storage[index].loads {
            memory[load.memory.start as usize..][..load.file.len()]
                .copy_from_slice(&self.file[load.file.clone()]);
        }
        for (relocations, sources) in [(&self.fixed, storage), (&self.bound, bindings)] {
            for relocation in relocations.iter().filter(|relocation| relocation.storage == index) {
                let address = relocation.resolve(sources[relocation.source])?;
                let field = &mut memory[relocation.offset as usize..][..8];
                // The bits around the address belong to the DMA descriptor.
                let kept = Row(field).u64(0) & (!MAX_ADDRESS | 3);
                field.copy_from_slice(&(kept | address).to_le_bytes());
            }
        }
        Ok(())
    }

    /// Checks that `load` would take these bindings.
    pub fn check(&self, bindings: &[u64]) -> Result<()> {
        self.bound
            .iter()
            .try_for_each(|relocation| relocation.resolve(bindings[relocation.source]).map(drop))
    }
}

impl Relocation {
    fn resolve(&self, source: u64) -> Result<u64> {
        source
            .checked_add_signed(self.addend)
            .filter(|address| {
                (self.min..=self.max).contains(address) && address % self.alignment == 0
            })
            .ok_or(ImageError::Address { address: source })
    }
}

impl Storage {
    /// Whether loading sets every one of these bytes.
    fn initialises(&self, offset: u64, len: u64) -> bool {
        let first = self.loads.partition_point(|load| load.memory.end <= offset);
        let mut reached = offset;
        for load in &self.loads[first..] {
            if reached >= offset + len || load.memory.start > reached {
                break;
            }
            reached = load.memory.end;
        }
        reached >= offset + len
    }
}

/// The program headers, whose ranges of the file are in bounds and apart. The first is the metadata.
fn program_headers(bytes: &[u8]) -> Result<Vec<Row<'_>>> {
    let other = ImageError::Format { expected: "an XDNA image" };
    if !bytes.starts_with(b"\x7fELF\x01\x01\x01") {
        return Err(other);
    }
    let elf = Row(slice(bytes, 0, 52, "ELF header")?);
    if (elf.u16(16), elf.u16(18), elf.u32(36)) != (2, EM_AIE, 3) {
        return Err(other);
    }
    valid(bytes[7..16] == [0; 9] && (elf.u32(20), elf.u32(24)) == (1, 0), "ELF header")?;
    valid((elf.u32(28), elf.u16(40), elf.u16(42)) == (52, 52, 32), "header size")?;
    valid((1..=MAX_HEADERS).contains(&elf.u16(44)), "segment count")?;
    let table = slice(bytes, 52, u64::from(elf.u16(44)) * 32, "program header table")?;
    let headers: Vec<_> = table.chunks(32).map(Row).collect();

    // Loads may share a range exactly. The headers and tables share with nothing.
    let mut ranges = Vec::new();
    for (index, header) in headers.iter().enumerate() {
        let (offset, stored, size, align) =
            (header.u32(4), header.u32(16), header.u32(20), header.u32(28));
        let kind = if index == 0 { PT_METADATA } else { PT_LOAD };
        valid((header.u32(0), header.u32(24)) == (kind, PF_R), "segment type")?;
        valid(
            align.is_power_of_two() && offset % align == header.u32(8) % align,
            "segment alignment",
        )?;
        valid(size > 0 && stored <= size, "segment size")?;
        valid(index > 0 || (header.u64(8) == 0 && stored == size), "metadata segment")?;
        slice(bytes, offset.into(), stored.into(), "segment")?;
        if stored > 0 {
            ranges.push((u64::from(offset), u64::from(stored)));
        }
    }
    ranges.sort_unstable();
    ranges.dedup();
    ranges.push((0, 52 + table.len() as u64));
    if elf.u32(32) != 0 || elf.u16(48) != 0 {
        let (offset, count) = (elf.u32(32), elf.u16(48));
        valid(
            offset % 4 == 0 && elf.u16(46) == 40 && count <= MAX_HEADERS && elf.u16(50) < count,
            "section table",
        )?;
        ranges.push((
            offset.into(),
            slice(bytes, offset.into(), u64::from(count) * 40, "section table")?.len() as u64,
        ));
    }
    ranges.sort_unstable();
    if ranges.windows(2).any(|pair| pair[0].0 + pair[0].1 > pair[1].0) {
        return Err(ImageError::Overlap { parts: "segments" });
    }
    Ok(headers)
}

struct Tables<'a> {
    header: Row<'a>,
    allocations: Vec<Row<'a>>,
    uses: Vec<Row<'a>>,
    entries: Vec<Row<'a>>,
    bindings: Vec<Row<'a>>,
    relocations: Vec<Row<'a>>,
    invocations: Vec<Row<'a>>,
    names: &'a [u8],
}

impl<'a> Tables<'a> {
    fn parse(metadata: &'a [u8]) -> Result<Self> {
        at_most(metadata.len() as u64, MAX_METADATA_BYTES, "metadata")?;
        let header = Row(inside(metadata, 0, 64, "metadata")?);
        valid(metadata.starts_with(b"XDNA"), "metadata magic")?;
        if header.u16(4) != VERSION {
            return Err(ImageError::Version {
                found: header.u16(4).into(),
                supported: VERSION.into(),
            });
        }
        let mut at = 64;
        let mut table = |count_at, width: usize| -> Result<Vec<Row>> {
            let count = u64::from(header.u32(count_at));
            valid(count <= u16::MAX.into(), "table length")?;
            let rows = inside(metadata, at, count * width as u64, "metadata table")?;
            at += rows.len() as u64;
            Ok(rows.chunks(width).map(Row).collect())
        };
        let tables = Self {
            header,
            allocations: table(36, 32)?,
            uses: table(40, 4)?,
            entries: table(44, 48)?,
            bindings: table(48, 40)?,
            relocations: table(52, 48)?,
            invocations: table(56, 16)?,
            names: &metadata[at as usize..],
        };
        valid(tables.names.len() as u64 == u64::from(header.u32(60)), "metadata length")?;

        // Entries share each table out among themselves, in order and with nothing left over.
        for (rows, fields) in [
            (&tables.uses, &[8][..]),
            (&tables.bindings, &[16]),
            (&tables.relocations, &[24, 32]),
            (&tables.invocations, &[40]),
        ] {
            let mut next = 0;
            for (entry, &field) in
                tables.entries.iter().flat_map(|entry| fields.iter().map(move |f| (entry, f)))
            {
                valid(u64::from(entry.u32(field)) == next, "entry table")?;
                next += u64::from(entry.u32(field + 4));
            }
            valid(next == rows.len() as u64, "entry table")?;
        }
        Ok(tables)
    }

    fn target(&self) -> Result<String> {
        let header = self.header;
        valid((header.u16(6), header.u32(8)) == (1, 3), "instruction encoding")?;
        let (revision, profile, firmware) = (header.u32(12), header.u64(16), header.u64(24));
        Ok(match PROFILES.iter().find(|(id, _)| *id == profile) {
            Some((_, name)) if (revision, firmware) == (PROFILE_REVISION, FIRMWARE_ABI) => {
                (*name).to_owned()
            }
            _ => format!(
                "NPU profile {profile:#x}, revision {revision}, with firmware interface {firmware:#x}"
            ),
        })
    }

    fn entry_names(&self) -> Result<Vec<&'a str>> {
        let name = |entry: &Row| {
            valid((1..=4096).contains(&entry.u32(4)), "entry name")?;
            let bytes = inside(self.names, entry.u32(0).into(), entry.u32(4).into(), "entry name")?;
            str::from_utf8(bytes).map_err(|_| ImageError::Invalid { field: "entry name" })
        };
        self.entries.iter().map(name).collect()
    }
}

/// The rows of `table` that an entry owns, by the first and the count at `field`.
fn owned<'t, 'a>(table: &'t [Row<'a>], entry: Row, field: usize) -> &'t [Row<'a>] {
    &table[entry.u32(field) as usize..][..entry.u32(field + 4) as usize]
}

fn allocations(rows: &[Row], headers: &[Row]) -> Result<Vec<Storage>> {
    let mut allocations = Vec::new();
    let mut next = 1;
    for (ordinal, row) in rows.iter().enumerate() {
        let (bytes, alignment, count) = (row.u64(8), row.u64(16), row.u32(28) as usize);
        valid(matches!((row.u32(0), row.u32(4)), (1 | 2, 0..=2)), "allocation kind")?;
        valid(bytes > 0 && alignment.is_power_of_two(), "allocation size")?;
        at_most(bytes.saturating_add(alignment), MAX_LOADED_BYTES, "storage")?;
        valid(
            row.u32(24) as usize == next && count <= headers.len() - next,
            "allocation's segments",
        )?;
        let mut loads: Vec<Load> = Vec::new();
        for header in &headers[next..][..count] {
            let (offset, start, size) =
                (header.u32(4) as usize, u64::from(header.u32(8)), u64::from(header.u32(20)));
            valid(header.u32(12) as usize == ordinal, "allocation's segments")?;
            at_most(start + size, bytes, "segment")?;
            if loads.last().is_some_and(|last| last.memory.end > start) {
                return Err(ImageError::Overlap { parts: "segments" });
            }
            loads.push(Load {
                file: offset..offset + header.u32(16) as usize,
                memory: start..start + size,
            });
        }
        next += count;
        allocations.push(Storage {
            commands: row.u32(0) == 1,
            immutable: row.u32(4) == 1,
            bytes,
            alignment,
            loads,
        });
    }
    valid(next == headers.len(), "allocation's segments")?;
    Ok(allocations)
}

fn binding(row: &Row) -> Result<Option<Binding>> {
    if row.0.iter().all(|byte| *byte == 0) {
        return Ok(None);
    }
    let (space, access, usage) = (row.u16(2), row.u16(4), row.u16(6));
    valid(matches!((row.u16(0), space, access, usage), (1, 1 | 2, 1..=3, 0..=15)), "binding kind")?;
    valid(row.u64(16).is_power_of_two() && row.u64(24) <= row.u64(32), "binding range")?;
    Ok(Some(Binding {
        reads: access & 1 != 0,
        writes: access & 2 != 0,
        coherent: usage & 4 != 0 && (space == 2 || usage & 2 != 0),
        min_bytes: row.u64(8),
        alignment: row.u64(16),
        min_offset: row.u64(24),
        max_offset: row.u64(32),
    }))
}

fn relocations(rows: &[Row], storage: &[Storage]) -> Result<Vec<Relocation>> {
    let relocation = |row: &Row| {
        if row.u32(12) != SHIM_ADDRESS {
            return Err(ImageError::Relocation { kind: row.u32(12) });
        }
        let relocation = Relocation {
            storage: row.u32(0) as usize,
            source: row.u32(4) as usize,
            offset: row.u32(8).into(),
            addend: row.u64(16).cast_signed(),
            min: row.u64(24),
            max: row.u64(32),
            alignment: row.u64(40),
        };
        valid(
            relocation.min <= relocation.max && relocation.max <= MAX_ADDRESS,
            "relocation range",
        )?;
        let aligned = relocation.alignment.is_power_of_two() && relocation.alignment >= 4;
        valid(aligned && relocation.offset.is_multiple_of(4), "relocation alignment")?;
        if !storage
            .get(relocation.storage)
            .is_some_and(|storage| storage.initialises(relocation.offset, 8))
        {
            return Err(ImageError::OutOfBounds { part: "relocated field" });
        }
        Ok(relocation)
    };
    rows.iter().map(relocation).collect()
}

fn command(row: Row, storage: &[Storage]) -> Result<Command> {
    let command = Command {
        storage: row.u32(0) as usize,
        offset: row.u32(4).into(),
        bytes: row.u32(8).into(),
    };
    let home = storage.get(command.storage).filter(|storage| storage.commands);
    let home = home.ok_or(ImageError::Invalid { field: "command storage" })?;
    valid(command.bytes > 0 && command.bytes.is_multiple_of(4), "command length")?;
    if !fits(command.offset, command.bytes, home.bytes)
        || !home.initialises(command.offset, command.bytes)
    {
        return Err(ImageError::OutOfBounds { part: "command" });
    }
    Ok(command)
}
