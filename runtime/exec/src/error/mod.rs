//! Why compiling or running failed.

#[cfg(feature = "amd")]
mod image;
mod text;

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::types::diagnostic::Diagnostic;
use crate::types::element::ElementType;
use crate::types::format::Format;
use crate::types::info::Selector;

#[cfg(feature = "amd")]
pub use image::ImageError;

/// The result of compiling or running.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why compiling or running failed.
///
/// It prints, with `{}` or `{:?}`, as its [`message`](Self::message) and then its
/// [`hint`](Self::hint). The message includes the cause, so `source()` is `None`. A field named
/// `kernel` is set when the error came from dispatching that kernel.
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named for what they hold")]
pub enum Error {
    /// The bundle's library could not be loaded.
    Bundle(Box<hrx_install::Error>),

    /// No back end in this build speaks the library's ABI.
    #[non_exhaustive]
    UnknownAbi { role: &'static str, abi: String },

    /// One of libamdf's tables is in a version that hrx doesn't speak.
    #[non_exhaustive]
    AbiVersion { table: &'static str, found: u32, supported: u32 },

    /// One of libamdf's tables is missing, too short or incomplete.
    #[non_exhaustive]
    AbiTable { table: &'static str, defect: String },

    /// No device matches. `driver_faults` says why drivers that are installed did not load.
    #[non_exhaustive]
    NoDevice { wanted: Selector, available: Vec<String>, driver_faults: Vec<String> },

    /// The device is present but lacks something that the back end needs.
    #[non_exhaustive]
    UnusableDevice { device: String, reason: String },

    /// A target, option or operation that this compiler or device doesn't have.
    #[non_exhaustive]
    Unsupported { what: String, by: String },

    /// A kernel needs a feature that the device lacks, or with `unknown_to_hrx`, one that hrx
    /// enables on no device.
    #[non_exhaustive]
    MissingFeature { feature: String, device: String, unknown_to_hrx: bool },

    /// A kernel needs something that its target or device cannot do, under
    /// [`ArchDomain::Error`](crate::ArchDomain::Error).
    #[non_exhaustive]
    OutsideDomain { feature: String, target: String, compiler: String, cause: String },

    /// The bundle's capability table could not be understood.
    #[non_exhaustive]
    InvalidTable { path: PathBuf, reason: String },

    /// The bundle's capability table was measured on another build of the compiler.
    #[non_exhaustive]
    TableMismatch { path: PathBuf, table: hrx_install::Digest, compiler: hrx_install::Digest },

    /// A file could not be read.
    #[non_exhaustive]
    Read { path: PathBuf, source: io::Error },

    /// A source file is not text, or is past a stated limit.
    #[non_exhaustive]
    InvalidSource { path: PathBuf, reason: String },

    /// A constant or option that the compiler cannot take.
    #[non_exhaustive]
    InvalidSetting { name: String, value: String, reason: String },

    /// The compiler refused the source.
    #[non_exhaustive]
    Compile { name: String, diagnostics: Vec<Diagnostic> },

    /// The bytes are in no known code format.
    UnknownFormat,

    /// The artifact ends early.
    #[non_exhaustive]
    TruncatedArtifact { format: Format, bytes: usize },

    /// The artifact is malformed, or is not a kernel that can be launched.
    #[non_exhaustive]
    InvalidArtifact { format: Format, reason: String },

    /// A code object or an NPU image was refused.
    #[cfg(feature = "amd")]
    Image(ImageError),

    /// The artifact was compiled for another device.
    #[non_exhaustive]
    WrongTarget { compiled: String, device: String },

    /// A compile report could not be understood.
    #[non_exhaustive]
    InvalidReport { reason: String },

    /// A corpus's index could not be understood.
    #[non_exhaustive]
    InvalidCorpus { path: PathBuf, reason: String },

    /// Too few or too many arguments.
    #[non_exhaustive]
    ArgumentCount { expected: usize, given: usize, parameters: String, kernel: Option<String> },

    /// An argument of the wrong kind, type, size or access.
    #[non_exhaustive]
    ArgumentType { index: usize, expected: String, given: String, kernel: Option<String> },

    /// A view that doesn't lie within what it was taken from.
    #[non_exhaustive]
    OutOfRange { start: usize, end: usize, len: usize },

    /// A view that isn't a whole number of aligned elements of the new type.
    #[non_exhaustive]
    InvalidCast { offset: u64, bytes: u64, element: ElementType },

    /// A view that isn't a whole number of aligned arrays or structures of the new type.
    #[non_exhaustive]
    InvalidStructureCast {
        offset: u64,
        bytes: u64,
        name: &'static str,
        size: usize,
        alignment: usize,
    },

    /// A buffer's arrays or structures differ in size from those that the kernel indexes.
    #[non_exhaustive]
    WrongStride { index: usize, stride: u64, bytes: u64, kernel: Option<String> },

    /// The reader of an upload failed or ended early.
    #[non_exhaustive]
    Upload { bytes: u64, source: io::Error },

    /// A node of a graph cannot be changed in this way.
    #[non_exhaustive]
    InvalidNode { reason: String },

    /// Scratch was handed to another stream while its own had unsent work on that memory.
    #[non_exhaustive]
    ScratchInUse { kernel: Option<String> },

    /// A forked child used something that its parent had made.
    Forked,

    /// A view starts where the device cannot bind it.
    #[non_exhaustive]
    Misaligned { index: usize, offset: u64, alignment: u64, kernel: Option<String> },

    /// The two sides of a transfer differ in length.
    #[non_exhaustive]
    LengthMismatch { to: usize, from: usize },

    /// One command would write the same memory twice, or copy onto its own source.
    #[non_exhaustive]
    Overlap { what: String, kernel: Option<String> },

    /// Something that belongs to another device.
    #[non_exhaustive]
    ForeignDevice { what: &'static str, kernel: Option<String> },

    /// A size past one of the device's [`Limits`](crate::Limits), or past the kernel's.
    #[non_exhaustive]
    OverLimit { what: &'static str, value: u64, limit: u64, kernel: Option<String> },

    /// A grid or workgroup with a zero in it.
    #[non_exhaustive]
    EmptyDispatch { groups: [u32; 3], workgroup: [u32; 3], kernel: Option<String> },

    /// A buffer of no elements.
    EmptyBuffer,

    /// The launch names a workgroup size other than the kernel's.
    #[non_exhaustive]
    WrongWorkgroup { compiled: [u32; 3], given: [u32; 3], kernel: Option<String> },

    /// Neither the kernel nor the launch has a workgroup size.
    NoWorkgroup,

    /// The kernel uses dynamic shared memory, and the launch does not say how much.
    #[non_exhaustive]
    NoSharedBytes { kernel: Option<String> },

    /// The allocation would pass the device's [`Budget`](crate::Budget).
    #[non_exhaustive]
    OverBudget { requested: u64, used: u64, limit: u64 },

    /// The device or the host has no memory left.
    #[non_exhaustive]
    OutOfMemory { call: &'static str },

    /// The device faulted, hung or was removed.
    #[non_exhaustive]
    DeviceLost { cause: String },

    /// A wait ran out. The work goes on, and its memory is kept until it has finished.
    #[non_exhaustive]
    Timeout { after: Duration },

    /// The stream cannot go on, because an earlier submission failed.
    StreamFailed,

    /// Any other failure of a call into the driver.
    #[non_exhaustive]
    Driver { call: &'static str, status: String },
}

impl Error {
    /// An [`Error::Read`], for code that reads kernels on the library's behalf.
    pub fn read(path: impl Into<PathBuf>, source: io::Error) -> Self {
        Self::Read { path: path.into(), source }
    }

    /// An [`Error::InvalidCorpus`].
    pub fn invalid_corpus(path: impl Into<PathBuf>, reason: impl Into<String>) -> Self {
        Self::InvalidCorpus { path: path.into(), reason: reason.into() }
    }

    /// Records which kernel was being dispatched.
    #[cold]
    pub(crate) fn in_kernel(mut self, name: &str) -> Self {
        if let Self::ArgumentCount { kernel, .. }
        | Self::ArgumentType { kernel, .. }
        | Self::Misaligned { kernel, .. }
        | Self::Overlap { kernel, .. }
        | Self::ForeignDevice { kernel, .. }
        | Self::OverLimit { kernel, .. }
        | Self::EmptyDispatch { kernel, .. }
        | Self::NoSharedBytes { kernel }
        | Self::ScratchInUse { kernel }
        | Self::WrongStride { kernel, .. }
        | Self::WrongWorkgroup { kernel, .. } = &mut self
        {
            *kernel = Some(name.to_owned());
        }
        self
    }

    /// The kernel whose dispatch was refused, if that is what happened.
    pub fn kernel(&self) -> Option<&str> {
        match self {
            Self::ArgumentCount { kernel, .. }
            | Self::ArgumentType { kernel, .. }
            | Self::Misaligned { kernel, .. }
            | Self::Overlap { kernel, .. }
            | Self::ForeignDevice { kernel, .. }
            | Self::OverLimit { kernel, .. }
            | Self::EmptyDispatch { kernel, .. }
            | Self::NoSharedBytes { kernel }
            | Self::ScratchInUse { kernel }
            | Self::WrongStride { kernel, .. }
            | Self::WrongWorkgroup { kernel, .. } => kernel.as_deref(),
            _ => None,
        }
    }
}

#[cfg(feature = "amd")]
impl From<ImageError> for Error {
    fn from(error: ImageError) -> Self {
        Self::Image(error)
    }
}

impl From<hrx_install::Error> for Error {
    fn from(error: hrx_install::Error) -> Self {
        Self::Bundle(Box::new(error))
    }
}
