//! What the dynamic loader would read in a shared library.

use std::collections::BTreeSet;
use std::fs::File;

use object::elf::{self, FileHeader64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian as Le, ReadCache};

/// Why a file is no shared library.
#[derive(Debug, thiserror::Error)]
pub enum NotLoadable {
    #[error("it is empty")]
    Empty,
    #[error("it is not a 64-bit little-endian ELF file")]
    NotElf,
    #[error("it is built for a processor that bundles do not run on")]
    Processor,
    #[error("it is a program or an object file, not a shared library")]
    NotShared,
    #[error("its section headers were stripped, so its needs cannot be audited")]
    NoSections,
    #[error("it is cut short")]
    Truncated,
    #[error("it is damaged ({0})")]
    Damaged(#[from] object::Error),
}

#[derive(Debug, Default)]
pub struct SharedLibrary {
    /// As manifests spell it, such as `x86_64-linux`.
    pub platform: &'static str,
    pub soname: Option<String>,
    pub needs: Vec<String>,
    /// Each library and symbol version that it asks for.
    pub versions: Vec<(String, String)>,
    /// The directories in its RPATH and RUNPATH.
    pub search_path: Vec<String>,
    pub executable_stack: bool,
    pub text_relocations: bool,
}

impl SharedLibrary {
    /// Reads only the headers and tables of `file`, which has `size` bytes.
    pub fn read(file: File, size: u64) -> Result<Self, NotLoadable> {
        if size == 0 {
            return Err(NotLoadable::Empty);
        }
        let data = &ReadCache::new(file);
        let header = FileHeader64::<Le>::parse(data)
            .ok()
            .filter(|header| header.is_little_endian())
            .ok_or(NotLoadable::NotElf)?;
        let platform = match header.e_machine(Le) {
            elf::EM_X86_64 => "x86_64-linux",
            elf::EM_AARCH64 => "aarch64-linux",
            elf::EM_RISCV => "riscv64-linux",
            elf::EM_PPC64 => "powerpc64-linux",
            _ => return Err(NotLoadable::Processor),
        };
        let segments = header.program_headers(Le, data)?;
        let of_type = |wanted| segments.iter().filter(move |segment| segment.p_type(Le) == wanted);
        if header.e_type(Le) != elf::ET_DYN
            || of_type(elf::PT_DYNAMIC).next().is_none()
            || of_type(elf::PT_LOAD).next().is_none()
        {
            return Err(NotLoadable::NotShared);
        }
        if segments
            .iter()
            .any(|segment| segment.p_offset(Le).saturating_add(segment.p_filesz(Le)) > size)
        {
            return Err(NotLoadable::Truncated);
        }
        // With no such header, the loader assumes that the stack must be executable.
        let executable_stack = of_type(elf::PT_GNU_STACK)
            .next()
            .is_none_or(|stack| stack.p_flags(Le).contains(elf::PF_X));
        let mut library = Self { platform, executable_stack, ..Self::default() };

        let sections = header.sections(Le, data)?;
        let dynamic = sections.dynamic_table(Le, data)?;
        if dynamic.is_empty() {
            return Err(NotLoadable::NoSections);
        }
        for entry in dynamic.iter() {
            match entry.tag {
                elf::DT_SONAME => library.soname = Some(text(dynamic.string(entry)?)),
                elf::DT_NEEDED => library.needs.push(text(dynamic.string(entry)?)),
                elf::DT_RPATH | elf::DT_RUNPATH => library
                    .search_path
                    .extend(dynamic.string(entry)?.split(|byte| *byte == b':').map(text)),
                elf::DT_TEXTREL => library.text_relocations = true,
                elf::DT_FLAGS if entry.val & elf::DF_TEXTREL.0 != 0 => {
                    library.text_relocations = true
                }
                elf::DT_FLAGS_1 if entry.val & elf::DF_1_PIE.0 != 0 => {
                    return Err(NotLoadable::NotShared);
                }
                _ => {}
            }
        }
        if let Some((mut needs, link)) = sections.gnu_verneed(Le, data)? {
            let strings = sections.strings(Le, data, link)?;
            while let Some((need, mut versions)) = needs.next()? {
                while let Some(version) = versions.next()? {
                    library
                        .versions
                        .push((text(need.file(Le, strings)?), text(version.name(Le, strings)?)));
                }
            }
        }
        Ok(library)
    }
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
