//! The GPUs that hrx runs on: those that libamdf gives an AQL queue and Loom compiles for.

/// GPUs that share an instruction set and the form of their packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Family {
    /// CDNA 3 and 4.
    Gfx94,
    /// RDNA 3 and 3.5.
    Gfx11,
    /// RDNA 4.
    Gfx12,
}

/// One GPU.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Target {
    /// The name that compilers give it.
    pub name: &'static str,
    /// The low byte of `e_flags` in its code objects.
    pub machine: u8,
    /// Its family.
    pub family: Family,
    /// Whether it is part of a processor, whose memory it uses and which may have an NPU.
    pub integrated: bool,
}

const fn row(name: &'static str, machine: u8, family: Family, integrated: bool) -> Target {
    Target { name, machine, family, integrated }
}

/// Every GPU that hrx runs on. A test holds the `native` recipe and the manual to this table.
pub static TARGETS: [Target; 12] = [
    row("gfx942", 0x4c, Family::Gfx94, false),
    row("gfx950", 0x4f, Family::Gfx94, false),
    row("gfx1100", 0x41, Family::Gfx11, false),
    row("gfx1101", 0x46, Family::Gfx11, false),
    row("gfx1102", 0x47, Family::Gfx11, false),
    row("gfx1103", 0x44, Family::Gfx11, true),
    row("gfx1150", 0x43, Family::Gfx11, true),
    row("gfx1151", 0x4a, Family::Gfx11, true),
    row("gfx1152", 0x55, Family::Gfx11, true),
    row("gfx1153", 0x58, Family::Gfx11, true),
    row("gfx1200", 0x48, Family::Gfx12, false),
    row("gfx1201", 0x4e, Family::Gfx12, false),
];

/// Older GPUs whose code people often have, so that a refusal can name them.
const OLDER: [(u8, &str); 5] =
    [(0x2c, "gfx900"), (0x2f, "gfx906"), (0x30, "gfx908"), (0x36, "gfx1030"), (0x3f, "gfx90a")];

impl Target {
    /// The row of that name.
    pub fn named(name: &str) -> Option<&'static Self> {
        TARGETS.iter().find(|target| target.name == name)
    }

    /// Whether it runs code that was compiled for `name`.
    pub fn runs(&self, name: &str) -> bool {
        name == self.name || name == self.family.generic()
    }
}

impl Family {
    const ALL: [Self; 3] = [Self::Gfx94, Self::Gfx11, Self::Gfx12];

    /// The target whose code runs on every GPU of the family.
    pub fn generic(self) -> &'static str {
        match self {
            Self::Gfx94 => "gfx9-4-generic",
            Self::Gfx11 => "gfx11-generic",
            Self::Gfx12 => "gfx12-generic",
        }
    }

    fn generic_machine(self) -> u8 {
        match self {
            Self::Gfx94 => 0x5f,
            Self::Gfx11 => 0x54,
            Self::Gfx12 => 0x59,
        }
    }

    /// The family that runs code compiled for `name`.
    pub fn of(name: &str) -> Option<Self> {
        TARGETS.iter().find(|target| target.runs(name)).map(|target| target.family)
    }
}

/// The target that a code object's `e_flags` name.
pub(super) fn machine_name(machine: u8) -> Option<&'static str> {
    let exact = TARGETS.iter().map(|target| (target.machine, target.name));
    let generic = Family::ALL.map(|family| (family.generic_machine(), family.generic()));
    exact.chain(generic).chain(OLDER).find(|(number, _)| *number == machine).map(|(_, name)| name)
}
