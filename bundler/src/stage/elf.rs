//! What the dynamic loader would read in a library or a program. Like the loader, it goes by the
//! segments, so a file with no section headers is read too.

use std::collections::{BTreeSet, HashSet};
use std::io::{Read, Seek};

use object::elf::{
    self, FileHeader64, ProgramHeader64, Rela64, Sym64, Verdaux, Verdef, Vernaux, Verneed,
};
use object::read::elf::{Dyn, FileHeader, GnuHashTable, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as Le, ReadCache, ReadRef, U16, U32};

/// The smallest page of any platform. A segment lies at the same place in its page as in the file's.
const PAGE: u64 = 4096;

/// Why a file is no library or program for a bundle.
#[derive(Debug, thiserror::Error)]
pub enum NotLoadable {
    #[error("it is empty")]
    Empty,
    #[error("it is not an ELF file")]
    NotElf,
    #[error("it is built for another processor, {0}")]
    Processor(String),
    #[error("it is code for a GPU")]
    DeviceCode,
    #[error("it is built for another operating system")]
    System,
    #[error("it is a program or an object file, not a shared library")]
    NotShared,
    #[error("it holds only debug information")]
    DebugInfo,
    #[error("a segment's address and its place in the file differ by less than whole pages")]
    Misaligned,
    #[error("it is cut short")]
    Truncated,
    #[error("its tables are damaged")]
    Damaged,
}

impl From<object::Error> for NotLoadable {
    fn from(_: object::Error) -> Self {
        Self::Damaged
    }
}

impl From<()> for NotLoadable {
    fn from((): ()) -> Self {
        Self::Damaged
    }
}

/// A dynamically linked ELF file.
#[derive(Debug, Default)]
pub struct Elf {
    /// As manifests spell it, such as `x86_64-linux`.
    pub platform: &'static str,
    /// `dlopen` refuses a program.
    pub is_program: bool,
    pub soname: Option<String>,
    pub needs: Vec<String>,
    /// Where in the file its soname and the names of its needs are spelt.
    pub name_offsets: Vec<(String, u64)>,
    /// Each library and symbol version that it cannot do without.
    pub versions: Vec<(String, String)>,
    /// The symbol versions that it defines.
    pub own_versions: Vec<String>,
    /// The directories in its RUNPATH, or else in its RPATH.
    pub search_path: Vec<String>,
    /// A RUNPATH is for the file's own needs, and an RPATH also for theirs.
    pub has_runpath: bool,
    pub executable_stack: bool,
    pub text_relocations: bool,
    /// It was linked with `-z nodlopen`.
    pub refuses_dlopen: bool,
    /// The bytes of thread-local storage that it needs in the static block.
    pub static_tls: u64,
    /// The bytes of its own thread-local storage.
    pub tls: u64,
    /// The thread-local variables of other libraries that it may expect in the static block.
    pub static_tls_imports: Vec<String>,
    /// The symbols that it defines for others.
    pub defined: HashSet<String>,
    /// Those of them that are functions or data, and not weak as C++'s inline functions are.
    pub strong: Vec<String>,
    /// The symbols that the loader looks up for it, its own among them.
    pub bound: Vec<String>,
    /// The symbols that it cannot do without, and that name no version and so no library.
    pub undefined: Vec<String>,
}

type Parsed<T> = Result<T, NotLoadable>;

/// The platform in an ELF file's first bytes.
fn platform(start: &[u8]) -> Parsed<&'static str> {
    let [0x7f, b'E', b'L', b'F', class, order, _, system, .., low, high] = *start else {
        return Err(NotLoadable::NotElf);
    };
    let machine =
        if order == 2 { u16::from_be_bytes([low, high]) } else { u16::from_le_bytes([low, high]) };
    let other = |name: &str| Err(NotLoadable::Processor(name.to_owned()));
    match (machine, class, order) {
        (190 | 224, ..) => Err(NotLoadable::DeviceCode),
        // System V and GNU.
        _ if ![0, 3].contains(&system) => Err(NotLoadable::System),
        (62, 2, 1) => Ok("x86_64-linux"),
        (183, 2, 1) => Ok("aarch64-linux"),
        (243, 2, 1) => Ok("riscv64-linux"),
        (21, 2, 1) => Ok("powerpc64-linux"),
        (3 | 62, ..) => other("32-bit x86"),
        (40, ..) => other("32-bit ARM"),
        (20 | 21, ..) => other("big-endian PowerPC"),
        (22, ..) => other("s390"),
        (number, ..) => other(&format!("number {number} in ELF's list")),
    }
}

/// A file's bytes, by the addresses that they get in memory.
struct Image<'a, R> {
    data: R,
    segments: &'a [ProgramHeader64<Le>],
}

impl<'a, R: ReadRef<'a>> Image<'a, R> {
    /// The offset of `address`, and the bytes from there to the end of its segment.
    fn place(&self, address: u64) -> Parsed<(u64, u64)> {
        let mut loads = self.segments.iter().filter(|segment| segment.p_type(Le) == elf::PT_LOAD);
        let place = loads.find_map(|segment| {
            let within = address
                .checked_sub(segment.p_vaddr(Le))
                .filter(|within| *within < segment.p_filesz(Le))?;
            Some((segment.p_offset(Le) + within, segment.p_filesz(Le) - within))
        });
        place.ok_or(NotLoadable::Damaged)
    }

    fn read<T: object::Pod>(&self, address: u64, count: usize) -> Parsed<&'a [T]> {
        Ok(self.data.read_slice_at(self.place(address)?.0, count)?)
    }

    /// Up to `limit` bytes from `address`.
    fn bytes(&self, address: u64, limit: u64) -> Parsed<&'a [u8]> {
        self.read(address, self.place(address)?.1.min(limit) as usize)
    }
}

impl Elf {
    /// Reads only the headers and tables of `file`.
    pub fn read(file: impl Read + Seek) -> Parsed<Self> {
        let data = &ReadCache::new(file);
        let size = Some(data.len()?).filter(|size| *size > 0).ok_or(NotLoadable::Empty)?;
        let platform = platform(data.read_bytes_at(0, 20).map_err(|()| NotLoadable::NotElf)?)?;
        let header = FileHeader64::<Le>::parse(data)?;
        let segments = header.program_headers(Le, data).map_err(|_| NotLoadable::Truncated)?;
        let of_type = |wanted| segments.iter().filter(move |segment| segment.p_type(Le) == wanted);
        let dynamic =
            of_type(elf::PT_DYNAMIC).next().filter(|_| of_type(elf::PT_LOAD).next().is_some());
        let dynamic = dynamic.ok_or(NotLoadable::NotShared)?;
        if dynamic.p_filesz(Le) == 0 || is_debug_info(header, data) {
            return Err(NotLoadable::DebugInfo);
        } else if segments
            .iter()
            .any(|segment| segment.p_offset(Le).saturating_add(segment.p_filesz(Le)) > size)
        {
            return Err(NotLoadable::Truncated);
        } else if of_type(elf::PT_LOAD)
            .any(|segment| segment.p_vaddr(Le) % PAGE != segment.p_offset(Le) % PAGE)
        {
            return Err(NotLoadable::Misaligned);
        }

        let image = Image { data, segments };
        let entries = dynamic.dynamic(Le, data)?.unwrap_or_default().iter();
        let entries: Vec<_> = entries
            .map(|entry| (entry.d_tag(Le), entry.d_val(Le)))
            .take_while(|(tag, _)| *tag != elf::DT_NULL)
            .collect();
        let values =
            |wanted| entries.iter().filter(move |(tag, _)| *tag == wanted).map(|(_, value)| *value);
        let value = |tag| values(tag).next();
        let flag = |tag, bit: u64| value(tag).is_some_and(|flags| flags & bit != 0);
        let table = value(elf::DT_STRTAB).ok_or(NotLoadable::Damaged)?;
        let strings = image.bytes(table, value(elf::DT_STRSZ).unwrap_or(0))?;
        let string = |at: u64| {
            let rest = strings.get(at as usize..).ok_or(NotLoadable::Damaged)?;
            Parsed::Ok(text(rest.split(|byte| *byte == 0).next().unwrap_or(rest)))
        };
        let search_path =
            value(elf::DT_RUNPATH).or(value(elf::DT_RPATH)).map(string).transpose()?;
        let own_tls = of_type(elf::PT_TLS).next().map_or(0, |segment| segment.p_memsz(Le));
        let mut parsed = Self {
            platform,
            is_program: header.e_type(Le) != elf::ET_DYN || flag(elf::DT_FLAGS_1, elf::DF_1_PIE.0),
            soname: value(elf::DT_SONAME).map(string).transpose()?,
            needs: values(elf::DT_NEEDED)
                .chain(values(elf::DT_FILTER))
                .map(string)
                .collect::<Parsed<_>>()?,
            tls: own_tls,
            // The loader ignores an empty list, though an empty part of one is the working directory.
            search_path: search_path
                .iter()
                .filter(|list| !list.is_empty())
                .flat_map(|list| list.split(':'))
                .map(str::to_owned)
                .collect(),
            has_runpath: value(elf::DT_RUNPATH).is_some(),
            // With no such header, the loader assumes that the stack must be executable.
            executable_stack: of_type(elf::PT_GNU_STACK)
                .next()
                .is_none_or(|stack| stack.p_flags(Le).contains(elf::PF_X)),
            text_relocations: value(elf::DT_TEXTREL).is_some()
                || flag(elf::DT_FLAGS, elf::DF_TEXTREL.0),
            refuses_dlopen: flag(elf::DT_FLAGS_1, elf::DF_1_NOOPEN.0),
            static_tls: if flag(elf::DT_FLAGS, elf::DF_STATIC_TLS.0) { own_tls } else { 0 },
            ..Self::default()
        };

        // An auxiliary library may be absent, so only one that is named by its path is a fault.
        for name in values(elf::DT_AUXILIARY).map(string) {
            parsed.needs.extend(Some(name?).filter(|name| name.contains('/')));
        }
        let mut next = value(elf::DT_VERDEF);
        while let Some(address) = next {
            let version = &image.read::<Verdef<Le>>(address, 1)?[0];
            let name =
                &image.read::<Verdaux<Le>>(address + u64::from(version.vd_aux.get(Le)), 1)?[0];
            parsed.own_versions.push(string(name.vda_name.get(Le).into())?);
            next = Some(u64::from(version.vd_next.get(Le)))
                .filter(|step| *step > 0)
                .map(|step| address + step);
        }

        let mut names: Vec<u64> = values(elf::DT_SONAME).chain(values(elf::DT_NEEDED)).collect();
        let mut next = value(elf::DT_VERNEED);
        while let Some(address) = next {
            let need = &image.read::<Verneed<Le>>(address, 1)?[0];
            let (library, mut at) =
                (u64::from(need.vn_file.get(Le)), address + u64::from(need.vn_aux.get(Le)));
            for _ in 0..need.vn_cnt.get(Le) {
                let version = &image.read::<Vernaux<Le>>(at, 1)?[0];
                if !version.vna_flags.get(Le).contains(elf::VER_FLG_WEAK) {
                    parsed
                        .versions
                        .push((string(library)?, string(version.vna_name.get(Le).into())?));
                }
                at += u64::from(version.vna_next.get(Le));
            }
            names.push(library);
            next = Some(u64::from(need.vn_next.get(Le)))
                .filter(|step| *step > 0)
                .map(|step| address + step);
        }
        for at in names {
            parsed.name_offsets.push((string(at)?, image.place(table + at)?.0));
        }

        let count = match (value(elf::DT_HASH), value(elf::DT_GNU_HASH)) {
            (Some(hash), _) => image.read::<U32<Le>>(hash, 2)?[1].get(Le),
            (_, Some(hash)) => {
                let table =
                    GnuHashTable::<FileHeader64<Le>>::parse(Le, image.bytes(hash, 64 << 20)?)?;
                table.symbol_table_length(Le).unwrap_or(table.symbol_base())
            }
            _ => 0,
        };
        let symbols = value(elf::DT_SYMTAB)
            .map(|at| image.read::<Sym64<Le>>(at, count as usize))
            .transpose()?;
        let versions = value(elf::DT_VERSYM)
            .map(|at| image.read::<U16<Le>>(at, count as usize))
            .transpose()?;
        let mut bound = HashSet::new();
        for (table, size) in [(elf::DT_RELA, elf::DT_RELASZ), (elf::DT_JMPREL, elf::DT_PLTRELSZ)] {
            if let Some((at, size @ 1..)) = value(table).zip(value(size)) {
                let relocations =
                    image.read::<Rela64<Le>>(at, size as usize / size_of::<Rela64<Le>>())?;
                bound.extend(
                    relocations.iter().map(|relocation| relocation.r_sym(Le, false) as usize),
                );
            }
        }
        for (index, symbol) in
            symbols.unwrap_or_default().iter().enumerate().filter(|(_, symbol)| !symbol.is_local())
        {
            let name = string(symbol.st_name(Le).into())?;
            parsed.bound.extend(bound.contains(&index).then(|| name.clone()));
            if symbol.st_type() == elf::STT_TLS
                && symbol.is_undefined(Le)
                && flag(elf::DT_FLAGS, elf::DF_STATIC_TLS.0)
            {
                parsed.static_tls_imports.push(name.clone());
            }
            if !symbol.is_undefined(Le) {
                // The linker's own symbols, such as `_end`, have no size.
                if !symbol.is_weak() && symbol.st_size(Le) > 0 {
                    parsed.strong.push(name.clone());
                }
                parsed.defined.insert(name);
            } else if !symbol.is_weak()
                && versions.is_none_or(|versions| versions[index].get(Le) <= 1)
            {
                parsed.undefined.push(name);
            }
        }
        Ok(parsed)
    }
}

/// `objcopy --only-keep-debug` keeps the headers of the code's sections, and drops their contents.
fn is_debug_info<'a>(header: &FileHeader64<Le>, data: impl ReadRef<'a>) -> bool {
    let sections = header.sections(Le, data).ok();
    let dynamic = sections.and_then(|sections| sections.section_by_name(Le, b".dynamic"));
    dynamic.is_some_and(|(_, section)| section.sh_type(Le) == elf::SHT_NOBITS)
}

/// The names of the symbols that an ELF file defines for others.
pub fn exports(data: &[u8]) -> object::Result<BTreeSet<String>> {
    let sections = FileHeader64::<Le>::parse(data)?.sections(Le, data)?;
    let symbols = sections.symbols(Le, data, elf::SHT_DYNSYM)?;
    // The linker defines an absolute symbol, with no value, for each version that it declares.
    let exported = symbols.iter().filter(|symbol| {
        let names_version = symbol.is_absolute(Le) && symbol.st_value(Le) == 0;
        !(symbol.is_undefined(Le) || symbol.is_local() || names_version)
    });
    exported.map(|symbol| Ok(text(symbols.symbol_name(Le, symbol)?))).collect()
}

/// The name and the bytes of each section of an ELF file.
pub fn sections(data: &[u8]) -> object::Result<Vec<(String, &[u8])>> {
    let sections = FileHeader64::<Le>::parse(data)?.sections(Le, data)?;
    let section = |header| {
        Ok((text(sections.section_name(Le, header)?), SectionHeader::data(header, Le, data)?))
    };
    sections.iter().skip(1).map(section).collect()
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}
