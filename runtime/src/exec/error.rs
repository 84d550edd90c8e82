//! Why compiling or running failed.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use super::{Diagnostic, ElementType, Format, Selector};

/// The result of compiling or running.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why compiling or running failed. Each message ends with a hint.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message says what its fields are")]
pub enum Error {
    /// The bundle's library could not be loaded.
    #[error(transparent)]
    Bundle(Box<crate::Error>),

    /// No back end in this build speaks the library's ABI.
    #[error(
        "this build of hrx has no back end for a {role} library with the ABI {abi:?}\nhint: upgrade hrx, or build it with that back end's Cargo feature"
    )]
    #[non_exhaustive]
    UnknownAbi { role: &'static str, abi: String },

    /// One of libamdf's tables is in a version that hrx doesn't speak.
    #[error(
        "libamdf's {table} table is version {found}, and hrx needs version {supported}\nhint: use a bundle that was built for this hrx"
    )]
    #[non_exhaustive]
    AbiVersion { table: &'static str, found: u32, supported: u32 },

    /// One of libamdf's tables is missing, too short or incomplete.
    #[error("libamdf's {table} table {defect}\nhint: use a bundle that was built for this hrx")]
    #[non_exhaustive]
    AbiTable { table: &'static str, defect: String },

    /// No device matches.
    #[error(
        "found no {wanted}; {}\nhint: `hrx doctor` checks the drivers; to use another device, choose it by its index",
        listing(available)
    )]
    #[non_exhaustive]
    NoDevice { wanted: Selector, available: Vec<String> },

    /// The device is present but lacks something that the back end needs.
    #[error("{device} cannot be used: {reason}\nhint: update its driver, or choose another device")]
    #[non_exhaustive]
    UnusableDevice { device: String, reason: String },

    /// A target, option or operation that this compiler or device doesn't have.
    #[error(
        "{what} is not supported by {by}\nhint: leave it out, or use a bundle and device that have it"
    )]
    #[non_exhaustive]
    Unsupported { what: String, by: String },

    /// A kernel needs a feature that the device lacks.
    #[error(
        "the kernel needs the feature {feature}, which {device} lacks\nhint: write the kernel without it, or choose another device"
    )]
    #[non_exhaustive]
    MissingFeature { feature: String, device: String },

    /// A kernel needs something that its target or device cannot do, under
    /// [`ArchDomain::Error`](super::ArchDomain::Error).
    #[error(
        "the kernel needs {feature}, which is unsupported on {target} with {compiler}; {cause}\nhint: write it without {feature}, or choose another target or device; HRX_ARCH_DOMAIN=warn tries anyway"
    )]
    #[non_exhaustive]
    OutsideDomain { feature: String, target: String, compiler: String, cause: String },

    /// The bundle's capability table could not be understood.
    #[error("cannot use the capability table {}: {reason}\nhint: upgrade hrx if it is newer, or write it again with `hrx-bundle probe`", path.display())]
    #[non_exhaustive]
    InvalidTable { path: PathBuf, reason: String },

    /// The bundle's capability table was measured on another build of the compiler.
    #[error("the capability table {} is for another compiler\n  the table's  {table}\n  the bundle's {compiler}\nhint: write it again with `hrx-bundle probe`", path.display())]
    #[non_exhaustive]
    TableMismatch { path: PathBuf, table: crate::Digest, compiler: crate::Digest },

    /// A file could not be read.
    #[error("cannot read {}: {source}\nhint: check the path and its permissions", path.display())]
    #[non_exhaustive]
    Read { path: PathBuf, source: io::Error },

    /// A source file is not text, or is past a stated limit.
    #[error("cannot compile {}: {reason}\nhint: give the kernel's source, as UTF-8 text", path.display())]
    #[non_exhaustive]
    InvalidSource { path: PathBuf, reason: String },

    /// A constant or option that the compiler cannot take.
    #[error("cannot set {name:?} to {value:?}: {reason}\nhint: correct the name or the value")]
    #[non_exhaustive]
    InvalidSetting { name: String, value: String, reason: String },

    /// The compiler refused the source.
    #[error(
        "{name} does not compile:{}\nhint: correct the source, or the constants given for it",
        lines(diagnostics)
    )]
    #[non_exhaustive]
    Compile { name: String, diagnostics: Vec<Diagnostic> },

    /// The bytes are in no known code format.
    #[error(
        "this is not SPIR-V, an AMD code object or an XDNA image\nhint: `hrx compile` makes one from source"
    )]
    UnknownFormat,

    /// The artifact ends early.
    #[error(
        "the {format} code is truncated: it ends after {bytes} bytes\nhint: copy or compile it again"
    )]
    #[non_exhaustive]
    TruncatedArtifact { format: Format, bytes: usize },

    /// The artifact is malformed, or is not a kernel that can be launched.
    #[error(
        "cannot use the {format} code: {reason}\nhint: correct the kernel and compile it again"
    )]
    #[non_exhaustive]
    InvalidArtifact { format: Format, reason: String },

    /// A code object or an NPU image was refused.
    #[cfg(feature = "amd")]
    #[error(transparent)]
    Image(#[from] super::ImageError),

    /// The artifact was compiled for another device.
    #[error(
        "the kernel was compiled for {compiled}, and the device runs {device}\nhint: compile it for the device's target"
    )]
    #[non_exhaustive]
    WrongTarget { compiled: String, device: String },

    /// A compile report could not be understood.
    #[error(
        "not a compile report that this hrx can read: {reason}\nhint: `hrx compile --report FILE` writes one"
    )]
    #[non_exhaustive]
    InvalidReport { reason: String },

    /// A corpus's index could not be understood.
    #[error("cannot use {}: {reason}\nhint: correct it, or upgrade hrx if it is newer", path.display())]
    #[non_exhaustive]
    InvalidCorpus { path: PathBuf, reason: String },

    /// Too few or too many arguments.
    #[error("the kernel takes {expected} arguments and got {given}\nhint: pass {parameters}")]
    #[non_exhaustive]
    ArgumentCount { expected: usize, given: usize, parameters: String },

    /// An argument of the wrong kind, type, size or access.
    #[error(
        "argument {index} must be {expected}, not {given}\nhint: pass what the kernel declares; `View::cast` changes a buffer's element type"
    )]
    #[non_exhaustive]
    ArgumentType { index: usize, expected: String, given: String },

    /// A view that doesn't lie within what it was taken from.
    #[error(
        "elements {start}..{end} are out of range for a length of {len}\nhint: keep the range within the buffer or view"
    )]
    #[non_exhaustive]
    OutOfRange { start: usize, end: usize, len: usize },

    /// A view that isn't a whole number of aligned elements of the new type.
    #[error("cannot view {bytes} bytes at offset {offset} as {element}\nhint: make both a multiple of {}", element.size())]
    #[non_exhaustive]
    InvalidCast { offset: u64, bytes: u64, element: ElementType },

    /// A view starts where the device cannot bind it.
    #[error(
        "argument {index} starts at byte {offset} of its buffer, which the kernel cannot be given\nhint: start the view at a multiple of {alignment} bytes"
    )]
    #[non_exhaustive]
    Misaligned { index: usize, offset: u64, alignment: u64 },

    /// The two sides of a transfer differ in length.
    #[error("cannot put {from} elements into a view of {to}\nhint: slice the longer side")]
    #[non_exhaustive]
    LengthMismatch { to: usize, from: usize },

    /// One command would write the same memory twice, or copy onto its own source.
    #[error(
        "{what} overlap\nhint: use separate ranges; mark an argument that is only read with `Arg::read`"
    )]
    #[non_exhaustive]
    Overlap { what: String },

    /// Something that belongs to another device.
    #[error(
        "the {what} belongs to another device\nhint: make it with the `Device` that runs the work"
    )]
    #[non_exhaustive]
    ForeignDevice { what: &'static str },

    /// A size past one of the device's [`Limits`](super::Limits), or past the kernel's.
    #[error(
        "{what} is {value}, and the limit is {limit}\nhint: make it smaller, or split the work"
    )]
    #[non_exhaustive]
    OverLimit { what: &'static str, value: u64, limit: u64 },

    /// A grid or workgroup with a zero in it.
    #[error(
        "nothing to run: the grid is {groups:?} workgroups of {workgroup:?}\nhint: make every dimension at least 1, or skip the dispatch"
    )]
    #[non_exhaustive]
    EmptyDispatch { groups: [u32; 3], workgroup: [u32; 3] },

    /// A buffer of no elements.
    #[error("a buffer cannot be empty\nhint: ask for at least one element")]
    EmptyBuffer,

    /// The launch names a workgroup size other than the kernel's.
    #[error(
        "the kernel was compiled for workgroups of {compiled:?}, not {given:?}\nhint: leave the size out, or compile for it"
    )]
    #[non_exhaustive]
    WrongWorkgroup { compiled: [u32; 3], given: [u32; 3] },

    /// Neither the kernel nor the launch has a workgroup size.
    #[error(
        "the kernel does not fix its workgroup size\nhint: give one with `Grid::with_workgroup`, or `--workgroup`"
    )]
    NoWorkgroup,

    /// The allocation would pass the device's [`Budget`](super::Budget).
    #[error(
        "cannot allocate {requested} bytes: {used} of the budget's {limit} are in use\nhint: drop buffers and wait for the work that uses them, or raise the limit"
    )]
    #[non_exhaustive]
    OverBudget { requested: u64, used: u64, limit: u64 },

    /// The device or the host has no memory left.
    #[error(
        "out of memory in {call}\nhint: drop buffers and wait for the work that uses them, or work in smaller pieces"
    )]
    #[non_exhaustive]
    OutOfMemory { call: &'static str },

    /// The device faulted, hung or was removed.
    #[error(
        "the device was lost: {cause}\nhint: open it again; if that recurs, look for a kernel that leaves its buffers or never ends"
    )]
    #[non_exhaustive]
    DeviceLost { cause: String },

    /// A wait ran out. The work goes on, and its memory is kept until it has finished.
    #[error("the device did not finish within {after:?}\nhint: wait again, or allow longer")]
    #[non_exhaustive]
    Timeout { after: Duration },

    /// The stream cannot go on, because an earlier submission failed.
    #[error("an earlier submission on this stream failed\nhint: make a new stream")]
    StreamFailed,

    /// Any other failure of a call into the driver.
    #[error("{call} failed with {status}\nhint: `hrx doctor` checks the drivers")]
    #[non_exhaustive]
    Driver { call: &'static str, status: String },
}

impl From<crate::Error> for Error {
    fn from(error: crate::Error) -> Self {
        Self::Bundle(Box::new(error))
    }
}

fn listing(devices: &[String]) -> String {
    match devices {
        [] => "this machine has no device that the bundle can drive".into(),
        _ => format!("this machine has:{}", lines(devices)),
    }
}

fn lines(items: &[impl std::fmt::Display]) -> String {
    items.iter().map(|item| format!("\n  {item}")).collect()
}
