//! Compile kernels with a bundle's compiler and run them on its devices.
//!
//! A [`Compiler`] turns a [`CompileRequest`] into an [`Artifact`], through a cache on disk. A [`Device`]
//! loads the artifact as a [`Kernel`] and owns [`Buffer`]s. A [`Stream`] runs transfers and kernels
//! in order; a [`Graph`] is recorded once and replayed. The back end follows from the ABI of the
//! bundle's libraries, and the code is the same for all of them.
//!
//! ```no_run
//! use hrx::exec::{CompileRequest, Compiler, Device, Selector, Source, args};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let bundle = hrx::Bundle::resolve()?;
//! let device = Device::open(&bundle, Selector::Gpu)?;
//! let request = CompileRequest::new(Source::read("scale.comp")?, &device.info().target);
//! let kernel = device.load(&Compiler::new(&bundle)?.compile(&request)?)?;
//!
//! let mut stream = device.stream()?;
//! let values = stream.buffer_from(&[1.0f32, 2.0, 3.0])?;
//! // SAFETY: the kernel touches the first `count` values and nothing else.
//! unsafe { stream.dispatch(&kernel, 1, args![&values, 3u32, 10.0f32])? };
//! assert_eq!(stream.download(&values)?, [10.0, 20.0, 30.0]);
//! # Ok(()) }
//! ```
//!
//! Only launching a kernel, and vouching for code that came from elsewhere, are `unsafe`. Whatever
//! the caller drops, memory and kernels stay alive until the device has finished with them. The
//! compiler and the driver run in this process, so give them only source and code that you trust.

#[cfg(feature = "amd")]
pub use hrx_exec::ImageError;
/// What to compile. The same type as [`Request`], under a name that a program can import beside
/// [`BundleRequest`](crate::BundleRequest).
pub use hrx_exec::Request as CompileRequest;
pub use hrx_exec::{
    Access, ArchDomain, Arg, Artifact, Budget, Buffer, Compiler, CompilerId, Device, DeviceInfo,
    DeviceKind, Diagnostic, Element, ElementType, Error, Event, Format, Graph, GraphBuilder, Grid,
    Kernel, KernelCache, Limits, MatrixShape, Node, NodeTime, OwnedView, Parameter, ParameterKind,
    Plain, Readback, Recorder, Report, Request, Result, Selector, Severity, Signature, Source,
    Stream, Timestamp, Variant, View, args, bf16, devices, f16,
};
