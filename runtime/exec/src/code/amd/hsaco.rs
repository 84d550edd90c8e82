//! GPU code objects: ELF64 shared objects for AMDGPU.

use std::cell::LazyCell;
use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, Rela64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym, SymbolTable};

use super::arguments::{self, Argument, ArgumentKind, Hidden};
use super::targets::{Family, machine_name};
use super::{
    ImageError, MAX_LOADED_BYTES, Result, Row, at_most, choose, fits, inside, metadata, scan,
    slice, valid,
};

/// Where an image must be loaded: segments keep their offsets within a page.
pub const ALIGNMENT: u64 = 4096;
/// Instruction prefetch reads this far past the last instruction.
const SLACK_AFTER_IMAGE: u64 = 192;
/// A descriptor can ask for up to this many blocks of 128 bytes to be prefetched from the entry.
const GFX11_PREFETCH_BLOCKS: u64 = 63;
const GFX12_PREFETCH_BLOCKS: u64 = 255;
const MAX_KERNARG_BYTES: u64 = 4096;
const MAX_NAME_BYTES: u64 = 64 << 10;
const MAX_SEGMENTS: usize = 64;
const MAX_SECTIONS: usize = 1024;

const ELFOSABI_AMDGPU_HSA: u8 = 64;
const NT_AMDGPU_METADATA: u32 = 32;
const R_NONE: u32 = 0;
const R_ABS32_LO: u32 = 1;
const R_ABS32_HI: u32 = 2;
const R_ABS64: u32 = 3;
const R_ABS32: u32 = 6;
const R_RELATIVE64: u32 = 13;

/// One kernel of a code object, checked and ready to be copied to a device.
#[derive(Debug)]
pub struct Hsaco<'a> {
    pub target: String,
    pub kernel: Kernel,
    /// The kernel's machine code, if a symbol says where it ends.
    pub function: Option<&'a [u8]>,
    pub segments: Vec<Segment<'a>>,
    pub relocations: Vec<Relocation>,
    /// The size of the allocation to load it into, with room for prefetch.
    pub loaded_bytes: u64,
}

#[derive(Debug, Clone)]
pub struct Kernel {
    pub name: String,
    pub arguments: Vec<Argument>,
    /// Where the descriptor lies in the loaded image.
    pub descriptor: u64,
    pub kernarg_bytes: u32,
    pub kernarg_align: u32,
    /// The LDS that the code declares, padded to where dynamic LDS may start.
    pub lds_bytes: u32,
    /// Whether it is known to use LDS beyond that.
    pub needs_dynamic_lds: bool,
    /// Scratch for each work-item.
    pub private_bytes: u32,
    pub wave_size: u32,
    pub workgroup: Option<[u32; 3]>,
    pub max_workgroup: u32,
    pub scalar_registers: Option<u32>,
    pub vector_registers: Option<u32>,
    pub scalar_spills: Option<u32>,
    pub vector_spills: Option<u32>,
    /// Whether a workgroup may spread over both compute units of a workgroup processor. Before
    /// gfx10 there are none.
    pub wgp_mode: bool,
}

#[derive(Debug)]
pub struct Segment<'a> {
    /// Where it lies in the loaded image. What `bytes` leaves over is zero.
    pub range: Range<u64>,
    pub bytes: &'a [u8],
    pub executable: bool,
}

#[derive(Debug)]
pub struct Relocation {
    /// Where the field lies in the loaded image.
    pub offset: u64,
    pub kind: u32,
    value: u64,
    /// Whether the address of the loaded image is added to `value`.
    relative: bool,
}

impl<'a> Hsaco<'a> {
    /// Reads the kernel called `entry`, or the only one.
    pub fn parse(bytes: &'a [u8], entry: Option<&str>) -> Result<Self> {
        let elf = Elf::parse(bytes)?;
        let (base, segments) = elf.segments()?;
        let mut kernels = metadata::decode(elf.metadata_note()?)?;
        let described = kernels.swap_remove(choose(kernels.iter().map(|k| k.name()), entry)?);

        let descriptor = elf.symbol_address(&described.symbol)?.wrapping_sub(base);
        valid(descriptor % 64 == 0, "kernel descriptor address")?;
        let fields = Row(stored(&segments, descriptor, 64, "kernel descriptor")?.1);
        let code = descriptor.wrapping_add(fields.u64(16));
        let (segment, _) = stored(&segments, code, 4, "kernel entry")?;
        valid(segment.executable && code % 256 == 0, "kernel entry")?;

        let end = segments.last().map_or(0, |segment| segment.range.end);
        let target = elf.target();
        let family = Family::of(&target);
        let function = elf
            .function_size(code.wrapping_add(base))
            .and_then(|size| Some(stored(&segments, code, size, "kernel").ok()?.1));
        let prefetch = match family {
            Some(Family::Gfx12) => 128 * GFX12_PREFETCH_BLOCKS,
            _ => 128 * GFX11_PREFETCH_BLOCKS,
        };
        Ok(Self {
            target,
            function,
            kernel: Kernel::new(described, descriptor, fields, family.zip(function))?,
            relocations: elf.relocations(base, &segments)?,
            loaded_bytes: (end.next_multiple_of(64) + SLACK_AFTER_IMAGE).max(code + prefetch),
            segments,
        })
    }

    /// The names of a code object's kernels.
    pub fn names(bytes: &[u8]) -> Result<Vec<String>> {
        let kernels = metadata::decode(Elf::parse(bytes)?.metadata_note()?)?;
        Ok(kernels.iter().map(|kernel| kernel.name().to_owned()).collect())
    }

    /// Lays the image out in `memory`, which is `loaded_bytes` long and which the device sees at
    /// `address`.
    pub fn load(&self, memory: &mut [u8], address: u64) -> Result<()> {
        memory.fill(0);
        for segment in &self.segments {
            memory[segment.range.start as usize..][..segment.bytes.len()]
                .copy_from_slice(segment.bytes);
        }
        for relocation in &self.relocations {
            let value =
                relocation.value.wrapping_add(if relocation.relative { address } else { 0 });
            let bytes = value.to_le_bytes();
            let field = match relocation.kind {
                R_ABS32 if value > u32::MAX.into() => {
                    return Err(ImageError::Address { address: value });
                }
                R_ABS32 | R_ABS32_LO => &bytes[..4],
                R_ABS32_HI => &bytes[4..],
                _ => &bytes[..],
            };
            memory[relocation.offset as usize..][..field.len()].copy_from_slice(field);
        }
        Ok(())
    }
}

impl Kernel {
    fn new(
        described: metadata::Kernel,
        descriptor: u64,
        fields: Row,
        code: Option<(Family, &[u8])>,
    ) -> Result<Self> {
        const KERNARG_POINTER: u16 = 1 << 3;
        const WGP_MODE: u32 = 1 << 29;
        const WAVE32: u16 = 1 << 10;
        const DYNAMIC_STACK: u16 = 1 << 11;

        let name = described.name().to_owned();
        let properties = fields.u16(56);
        if described.dynamic_stack || properties & DYNAMIC_STACK != 0 {
            return Err(ImageError::DynamicStack { kernel: name });
        }
        let kernarg_bytes = described.kernarg_bytes.max(fields.u32(8));
        at_most(kernarg_bytes.into(), MAX_KERNARG_BYTES, "argument block")?;
        let kernarg_align = described.kernarg_align.unwrap_or(16);
        valid(kernarg_align.is_power_of_two() && kernarg_align <= 256, "argument alignment")?;
        let max_workgroup = described.max_workgroup.unwrap_or(1024);
        let workgroup = described.workgroup.filter(|size| *size != [0; 3]);
        let items =
            workgroup.unwrap_or([1; 3]).iter().fold(1, |n: u32, side| n.saturating_mul(*side));
        valid((1..=max_workgroup).contains(&items), "workgroup size")?;

        // The block's address follows a scratch descriptor and two pointers, each if it is asked for.
        let register = 4 * (properties & 1) + 2 * (properties >> 1 & 1) + 2 * (properties >> 2 & 1);
        let reads = LazyCell::new(|| match code {
            _ if properties & KERNARG_POINTER == 0 => Some(Vec::new()),
            // Firmware may put arguments in registers too, and then skips the start of the code.
            _ if fields.u16(58) != 0 => None,
            Some((family, code)) => scan::argument_reads(family, code, register.into()),
            None => None,
        });
        let may_read = |field: Range<u32>| {
            let overlaps = |read: &Range<u32>| read.start < field.end && field.start < read.end;
            reads.as_ref().is_none_or(|reads| reads.iter().any(overlaps))
        };
        let arguments = arguments::read(&name, described.args, kernarg_bytes, may_read)?;

        let mut lds_bytes = described.lds_bytes.max(fields.u32(0));
        let mut needs_dynamic_lds =
            lds_bytes == 0 && code.is_some_and(|(family, code)| scan::uses_lds(family, code));
        for argument in &arguments {
            match argument.kind {
                ArgumentKind::Hidden(Hidden::SharedPointer(alignment)) => {
                    lds_bytes = lds_bytes.checked_next_multiple_of(alignment).unwrap_or(u32::MAX);
                    needs_dynamic_lds = true;
                }
                ArgumentKind::Hidden(Hidden::SharedBytes) => needs_dynamic_lds = true,
                _ => {}
            }
        }

        Ok(Self {
            name,
            arguments,
            descriptor,
            kernarg_bytes,
            kernarg_align,
            lds_bytes,
            needs_dynamic_lds,
            private_bytes: described.private_bytes.max(fields.u32(4)),
            wave_size: if properties & WAVE32 == 0 { 64 } else { 32 },
            workgroup,
            max_workgroup,
            scalar_registers: described.scalar_registers,
            vector_registers: described.vector_registers,
            scalar_spills: described.scalar_spills,
            vector_spills: described.vector_spills,
            wgp_mode: fields.u32(48) & WGP_MODE != 0,
        })
    }
}

/// The file's bytes for a range of the loaded image, and their segment.
fn stored<'a, 's>(
    segments: &'s [Segment<'a>],
    offset: u64,
    len: u64,
    part: &'static str,
) -> Result<(&'s Segment<'a>, &'a [u8])> {
    let segment = segments
        .iter()
        .find(|s| s.range.contains(&offset))
        .ok_or(ImageError::OutOfBounds { part })?;
    Ok((segment, inside(segment.bytes, offset - segment.range.start, len, part)?))
}

type Header = FileHeader64<LE>;

struct Elf<'a> {
    bytes: &'a [u8],
    header: &'a Header,
    programs: &'a [ProgramHeader64<LE>],
    sections: SectionTable<'a, Header>,
}

/// For `map_err`: `object` found that `field` is malformed.
fn invalid(field: &'static str) -> impl Fn(object::Error) -> ImageError {
    move |_| ImageError::Invalid { field }
}

impl<'a> Elf<'a> {
    fn parse(bytes: &'a [u8]) -> Result<Self> {
        let other = ImageError::Format { expected: "a linked AMDGPU code object (HSACO)" };
        if !bytes.starts_with(&elf::ELFMAG) {
            return Err(other);
        }
        let header =
            Header::parse(slice(bytes, 0, 64, "ELF header")?).map_err(|_| other.clone())?;
        let kind = (header.e_ident().os_abi.0, header.e_type(LE), header.e_machine(LE));
        if !header.is_little_endian() || kind != (ELFOSABI_AMDGPU_HSA, elf::ET_DYN, elf::EM_AMDGPU)
        {
            return Err(other);
        }
        slice(
            bytes,
            header.e_phoff(LE),
            u64::from(header.e_phnum(LE)) * 56,
            "program header table",
        )?;
        slice(
            bytes,
            header.e_shoff(LE),
            u64::from(header.e_shnum(LE)) * 64,
            "section header table",
        )?;
        let programs =
            header.program_headers(LE, bytes).map_err(invalid("program header table"))?;
        let sections = header.sections(LE, bytes).map_err(invalid("section header table"))?;
        valid(
            programs.len() <= MAX_SEGMENTS && sections.len() <= MAX_SECTIONS,
            "number of segments or sections",
        )?;
        Ok(Self { bytes, header, programs, sections })
    }

    fn target(&self) -> String {
        const SRAM_ECC: u32 = 0xc00;
        const SRAM_ECC_OFF: u32 = 0x800;
        let flags = self.header.e_flags(LE).0;
        let machine = flags as u8;
        match machine_name(machine) {
            // An MI300 always has ECC, with which 16-bit loads clear the rest of their register.
            Some(name) if flags & SRAM_ECC == SRAM_ECC_OFF => format!("{name}:sramecc-"),
            Some(name) => name.to_owned(),
            None => format!("AMDGPU machine {machine:#04x}"),
        }
    }

    /// The address at which the image starts, and its segments from there.
    fn segments(&self) -> Result<(u64, Vec<Segment<'a>>)> {
        let mut loads: Vec<_> =
            self.programs.iter().filter(|header| header.p_type(LE) == elf::PT_LOAD).collect();
        loads.sort_by_key(|load| load.p_vaddr(LE));
        let base = loads.first().map_or(0, |load| load.p_vaddr(LE)) / ALIGNMENT * ALIGNMENT;
        let mut segments: Vec<Segment> = Vec::new();
        for load in loads {
            let (start, size) = (load.p_vaddr(LE) - base, load.p_memsz(LE));
            let bytes = slice(self.bytes, load.p_offset(LE), load.p_filesz(LE), "segment")?;
            valid(bytes.len() as u64 <= size, "segment size")?;
            at_most(start.saturating_add(size), MAX_LOADED_BYTES, "segments")?;
            if segments.last().is_some_and(|last| last.range.end > start) {
                return Err(ImageError::Overlap { parts: "segments" });
            }
            let executable = load.p_flags(LE).0 & elf::PF_X.0 != 0;
            segments.push(Segment { range: start..start + size, bytes, executable });
        }
        Ok((base, segments))
    }

    fn symbol_address(&self, name: &str) -> Result<u64> {
        at_most(name.len() as u64, MAX_NAME_BYTES, "kernel name")?;
        let wanted = [name.as_bytes(), b"\0"].concat();
        for kind in [elf::SHT_DYNSYM, elf::SHT_SYMTAB] {
            let symbols =
                self.sections.symbols(LE, self.bytes, kind).map_err(invalid("symbol table"))?;
            // Names are compared in place. Finding the end of each could read the whole table each time.
            let names = self.sections.section(symbols.string_section());
            let names = names.and_then(|names| names.data(LE, self.bytes)).unwrap_or_default();
            let is_wanted =
                |at: u32| names.get(at as usize..).is_some_and(|rest| rest.starts_with(&wanted));
            let mut defined = symbols.iter().filter(|symbol| !symbol.is_undefined(LE));
            if let Some(symbol) = defined.find(|symbol| is_wanted(symbol.st_name(LE))) {
                return Ok(symbol.st_value(LE));
            }
        }
        Err(undefined(name.as_bytes()))
    }

    fn function_size(&self, address: u64) -> Option<u64> {
        let tables = [elf::SHT_DYNSYM, elf::SHT_SYMTAB]
            .map(|kind| self.sections.symbols(LE, self.bytes, kind));
        let symbols = tables.iter().flatten().flat_map(SymbolTable::iter);
        let there = symbols.filter(|symbol| symbol.st_value(LE) == address);
        there.map(|symbol| symbol.st_size(LE)).find(|size| *size > 0)
    }

    fn metadata_note(&self) -> Result<&'a [u8]> {
        let segments = self.programs.iter().map(|header| header.notes(LE, self.bytes));
        let sections = self.sections.iter().map(|header| header.notes(LE, self.bytes));
        for notes in segments.chain(sections) {
            for note in notes.map_err(invalid("note"))?.into_iter().flatten() {
                let note = note.map_err(invalid("note"))?;
                if note.name() == b"AMDGPU" && note.n_type(LE).0 == NT_AMDGPU_METADATA {
                    return Ok(note.desc());
                }
            }
        }
        Err(ImageError::Metadata { cause: "it has no metadata note".to_owned() })
    }

    fn relocations(&self, base: u64, segments: &[Segment]) -> Result<Vec<Relocation>> {
        let mut relocations = Vec::new();
        let mut table_bytes = 0;
        for table in
            self.sections.iter().filter(|section| section.sh_flags(LE).0 & elf::SHF_ALLOC.0 != 0)
        {
            let other_format =
                [elf::SHT_REL, elf::SHT_RELR, elf::SHT_CREL].contains(&table.sh_type(LE));
            valid(!other_format, "relocation format (only RELA is read)")?;
            let Some((rows, link)) =
                table.rela(LE, self.bytes).map_err(invalid("relocation table"))?
            else {
                continue;
            };
            // Tables that share their rows would let a small file describe millions of them.
            table_bytes += size_of_val(rows);
            if table_bytes > self.bytes.len() {
                return Err(ImageError::Overlap { parts: "relocation tables" });
            }
            let symbols =
                self.sections.symbol_table_by_index(LE, self.bytes, link).unwrap_or_default();
            for row in rows.iter().filter(|row| row.r_type(LE, false).0 != R_NONE) {
                relocations.push(Relocation::new(row, &symbols, base, segments)?);
            }
        }
        Ok(relocations)
    }
}

impl Relocation {
    fn new(
        row: &Rela64<LE>,
        symbols: &SymbolTable<Header>,
        base: u64,
        segments: &[Segment],
    ) -> Result<Self> {
        let (offset, kind) = (row.r_offset.get(LE).wrapping_sub(base), row.r_type(LE, false).0);
        let width = match kind {
            R_ABS32_LO | R_ABS32_HI | R_ABS32 => 4,
            R_ABS64 | R_RELATIVE64 => 8,
            _ => return Err(ImageError::Relocation { kind }),
        };
        if !segments
            .iter()
            .any(|segment| segment.range.start <= offset && fits(offset, width, segment.range.end))
        {
            return Err(ImageError::OutOfBounds { part: "relocated field" });
        }
        let (mut value, mut relative) = (row.r_addend.get(LE).cast_unsigned(), true);
        if kind != R_RELATIVE64 {
            let index = object::SymbolIndex(row.r_sym(LE, false) as usize);
            let symbol = symbols.symbol(index).map_err(invalid("relocation's symbol"))?;
            if symbol.is_undefined(LE) {
                return Err(undefined(symbols.symbol_name(LE, symbol).unwrap_or_default()));
            }
            (value, relative) = (value.wrapping_add(symbol.st_value(LE)), !symbol.is_absolute(LE));
        }
        Ok(Self {
            offset,
            kind,
            value: value.wrapping_sub(if relative { base } else { 0 }),
            relative,
        })
    }
}

fn undefined(name: &[u8]) -> ImageError {
    ImageError::Undefined { name: String::from_utf8_lossy(name).chars().take(128).collect() }
}
