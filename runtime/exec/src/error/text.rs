//! What each error says, and what it advises.

use std::fmt;

use super::Error;

impl Error {
    /// What went wrong, with its cause and without the hint.
    pub fn message(&self) -> String {
        match self.kernel() {
            Some(kernel) => format!("cannot dispatch {kernel}: {}", self.fault()),
            None => self.fault(),
        }
    }

    fn fault(&self) -> String {
        match self {
            Self::Bundle(error) => error.message(),
            Self::UnknownAbi { role, abi } => format!(
                "this build of hrx has no back end for a {role} library with the ABI {abi:?}"
            ),
            Self::AbiVersion { table, found, supported } => format!(
                "libamdf's {table} table is version {found}, and hrx needs version {supported}"
            ),
            Self::AbiTable { table, defect } => format!("libamdf's {table} table {defect}"),
            Self::NoDevice { wanted, available, driver_faults } => match &driver_faults[..] {
                faults @ [_, ..] if available.is_empty() => {
                    format!("found no {wanted}; a driver is installed, but does not load: {}", faults.join("\n  "))
                }
                _ => format!("found no {wanted}; {}", listing(available)),
            },
            Self::UnusableDevice { device, reason } => format!("{device} cannot be used: {reason}"),
            Self::Unsupported { what, by } => format!("{what} is not supported by {by}"),
            Self::MissingFeature { feature, device, unknown_to_hrx: true } => format!(
                "the kernel needs the feature {feature}, which hrx does not enable, even if {device} has it"
            ),
            Self::MissingFeature { feature, device, .. } => {
                format!("the kernel needs the feature {feature}, which {device} lacks")
            }
            Self::OutsideDomain { feature, target, compiler, cause } => format!(
                "the kernel needs {feature}, which is unsupported on {target} with {compiler}; {cause}"
            ),
            Self::InvalidTable { path, reason } => {
                format!("cannot use the capability table {}: {reason}", path.display())
            }
            Self::TableMismatch { path, table, compiler } => format!(
                "the capability table {} is for another compiler\n  the table's  {table}\n  the bundle's {compiler}",
                path.display()
            ),
            Self::Read { path, source } => format!("cannot read {}: {source}", path.display()),
            Self::InvalidSource { path, reason } => {
                format!("cannot compile {}: {reason}", path.display())
            }
            Self::InvalidSetting { name, value, reason } => {
                format!("cannot set {name:?} to {value:?}: {reason}")
            }
            Self::Compile { name, diagnostics } => {
                format!("{name} does not compile:{}", lines(diagnostics))
            }
            Self::UnknownFormat => "this is not SPIR-V, an AMD code object or an XDNA image".into(),
            Self::TruncatedArtifact { format, bytes } => {
                format!("the {format} code is truncated: it ends after {bytes} bytes")
            }
            Self::InvalidArtifact { format, reason } => {
                format!("cannot use the {format} code: {reason}")
            }
            #[cfg(feature = "amd")]
            Self::Image(error) => error.message(),
            Self::WrongTarget { compiled, device } => {
                format!("the kernel was compiled for {compiled}, and the device runs {device}")
            }
            Self::InvalidReport { reason } => {
                format!("not a compile report that this hrx can read: {reason}")
            }
            Self::InvalidCorpus { path, reason } => {
                format!("cannot use {}: {reason}", path.display())
            }
            Self::ArgumentCount { expected, given, .. } => {
                format!("the kernel takes {expected} arguments and got {given}")
            }
            Self::ArgumentType { index, expected, given, .. } => {
                format!("argument {index} must be {expected}, not {given}")
            }
            Self::OutOfRange { start, end, len } => {
                format!("elements {start}..{end} are out of range for a length of {len}")
            }
            Self::InvalidCast { offset, bytes, element } => {
                format!("cannot view {bytes} bytes at offset {offset} as {element}")
            }
            Self::InvalidStructureCast { offset, bytes, name, .. } => {
                format!("cannot view {bytes} bytes at offset {offset} as {name}")
            }
            Self::WrongStride { index, stride, bytes, .. } => format!(
                "argument {index} has elements of {bytes} bytes, and the kernel's lie {stride} bytes apart"
            ),
            Self::Upload { bytes, source } => {
                format!("cannot upload {bytes} bytes from the reader: {source}")
            }
            Self::InvalidNode { reason } => format!("cannot change the node: {reason}"),
            Self::ScratchInUse { .. } => {
                "the scratch buffer's memory is used by earlier work that another stream has not yet sent to the device".into()
            }
            Self::Forked => "the device was opened before this process was forked".into(),
            Self::Misaligned { index, offset, .. } => format!(
                "argument {index} starts at byte {offset} of its buffer, which the kernel cannot be given"
            ),
            Self::LengthMismatch { to, from } => {
                format!("cannot put {from} elements into a view of {to}")
            }
            Self::Overlap { what, .. } => format!("{what} overlap"),
            Self::ForeignDevice { what, .. } => format!("the {what} belongs to another device"),
            Self::OverLimit { what, value, limit, .. } => {
                format!("{what} is {value}, and the limit is {limit}")
            }
            Self::EmptyDispatch { groups, workgroup, .. } => {
                format!("nothing to run: the grid is {groups:?} workgroups of {workgroup:?}")
            }
            Self::EmptyBuffer => "a buffer cannot be empty".into(),
            Self::WrongWorkgroup { compiled, given, .. } => {
                format!("the kernel was compiled for workgroups of {compiled:?}, not {given:?}")
            }
            Self::NoWorkgroup => "the kernel does not fix its workgroup size".into(),
            Self::NoSharedBytes { .. } => {
                "the kernel uses dynamic shared memory (LDS), and the launch does not say how much"
                    .into()
            }
            Self::OverBudget { requested, used, limit } => format!(
                "cannot allocate {requested} bytes: {used} of the budget's {limit} are in use"
            ),
            Self::OutOfMemory { call } => format!("out of memory in {call}"),
            Self::DeviceLost { cause } => format!("the device was lost: {cause}"),
            Self::Timeout { after } => format!("the device did not finish within {after:?}"),
            Self::StreamFailed => "an earlier submission on this stream failed".into(),
            Self::Driver { call, status } => format!("{call} failed with {status}"),
        }
    }

    /// What to do about it.
    pub fn hint(&self) -> String {
        match self {
Self::Bundle(error) => error.hint(),
Self::UnknownAbi { .. } => "upgrade hrx, or build it with that back end's Cargo feature".into(),
Self::AbiVersion { .. } => "use a bundle that was built for this hrx".into(),
Self::AbiTable { .. } => "use a bundle that was built for this hrx".into(),
Self::NoDevice { driver_faults, .. } if !driver_faults.is_empty() => mend_driver(driver_faults).into(),
Self::NoDevice { .. } => "`hrx doctor` checks the drivers; to use another device, choose it by its index".into(),
Self::UnusableDevice { .. } => "update its driver, or choose another device".into(),
Self::Unsupported { .. } => "leave it out, or use a bundle and device that have it".into(),
Self::MissingFeature { unknown_to_hrx: true, .. } => "write the kernel without it, or look for a newer hrx; another device will not help".into(),
Self::MissingFeature { .. } => "write the kernel without it, or choose another device".into(),
Self::OutsideDomain { feature, .. } => format!("write it without {feature}, or choose another target or device; HRX_ARCH_DOMAIN=warn tries anyway"),
Self::InvalidTable { .. } => "upgrade hrx if it is newer, or write it again with `hrx-bundle probe`".into(),
Self::TableMismatch { .. } => "write it again with `hrx-bundle probe`".into(),
Self::Read { .. } => "check the path and its permissions".into(),
Self::InvalidSource { .. } => "give the kernel's source, as UTF-8 text".into(),
Self::InvalidSetting { .. } => "correct the name or the value".into(),
Self::Compile { .. } => "correct the source, or the constants given for it".into(),
Self::UnknownFormat => "`hrx compile` makes one from source".into(),
Self::TruncatedArtifact { .. } => "copy or compile it again".into(),
Self::InvalidArtifact { .. } => "correct the kernel and compile it again".into(),
#[cfg(feature = "amd")]
Self::Image(error) => error.hint(),
Self::WrongTarget { .. } => "compile it for the device's target".into(),
Self::InvalidReport { .. } => "`hrx compile --report FILE` writes one".into(),
Self::InvalidCorpus { .. } => "correct it, or upgrade hrx if it is newer".into(),
Self::ArgumentCount { parameters, .. } => format!("pass {parameters}"),
Self::ArgumentType { .. } => "pass what the kernel declares; `View::cast` changes a buffer's element type".into(),
Self::OutOfRange { .. } => "keep the range within the buffer or view".into(),
Self::InvalidCast { element, .. } => format!("make both a multiple of {}", element.size()),
Self::InvalidStructureCast { size, alignment, .. } => format!("make the length a multiple of {size} and the offset a multiple of {alignment}"),
Self::WrongStride { .. } => "give the element type the kernel's padding, such as `[f32; 4]` for a `vec3`".into(),
Self::Upload { .. } => "check that the source is whole and that the reader stands at the start of the data".into(),
Self::InvalidNode { .. } => "only the grids and values of a graph's own kernels can change; for anything else, record another graph".into(),
Self::ScratchInUse { .. } => "call `flush` or `event` on the stream that gave the buffer, before another stream uses it".into(),
Self::Forked => "open the device again in the child, and make its buffers, kernels and streams there".into(),
Self::Misaligned { alignment, .. } => format!("start the view at a multiple of {alignment} bytes"),
Self::LengthMismatch { .. } => "slice the longer side".into(),
Self::Overlap { .. } => "use separate ranges; mark an argument that is only read with `Arg::read`".into(),
Self::ForeignDevice { .. } => "make it with the `Device` that runs the work".into(),
Self::OverLimit { .. } => "make it smaller, or split the work".into(),
Self::EmptyDispatch { .. } => "make every dimension at least 1, or skip the dispatch".into(),
Self::EmptyBuffer => "ask for at least one element".into(),
Self::WrongWorkgroup { .. } => "leave the size out, or compile for it".into(),
Self::NoWorkgroup => "give one with `Grid::with_workgroup`, or `--workgroup`".into(),
Self::NoSharedBytes { .. } => "give the size with `Grid::with_shared_bytes`, or `--shared`".into(),
Self::OverBudget { .. } => "drop buffers and wait for the work that uses them, or raise the limit".into(),
Self::OutOfMemory { .. } => "drop buffers and wait for the work that uses them, or work in smaller pieces".into(),
Self::DeviceLost { .. } => "open it again; if that recurs, look for a kernel that leaves its buffers or runs too long. amdgpu resets a GPU after as little as 2 s in one submission: split the work, or raise the kernel parameter `amdgpu.lockup_timeout`".into(),
Self::Timeout { .. } => "repeat the call, or allow longer; the work that was already queued goes on".into(),
Self::StreamFailed => "make a new stream".into(),
Self::Driver { .. } => "`hrx doctor` checks the drivers".into(),
        }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\nhint: {}", self.message(), self.hint())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

fn mend_driver(faults: &[String]) -> &'static str {
    let mentions = |word| faults.iter().any(|fault| fault.contains(word));
    if mentions("not found (required by") || mentions("undefined symbol") {
        "an older library than the driver needs is found first: take its folder out of LD_LIBRARY_PATH and LD_PRELOAD, as leaving a conda environment does"
    } else if mentions("nvidia") && !mentions("loader_get_json") {
        "NVIDIA's driver also needs libegl1 and the other glvnd libraries, and in a container the `graphics` capability"
    } else {
        "supply the library that is named, or correct the driver's JSON file; VK_LOADER_DEBUG=driver shows each step"
    }
}

fn listing(devices: &[String]) -> String {
    match devices {
        [] => "this machine has no device that the bundle can drive".into(),
        _ => format!("this machine has:{}", lines(devices)),
    }
}

fn lines(items: &[impl fmt::Display]) -> String {
    items.iter().map(|item| format!("\n  {item}")).collect()
}
