//! Compile kernels with a bundle's compiler and run them on its devices.
//!
//! A [`Compiler`] turns a [`Request`] into an [`Artifact`], through a cache on disk. A [`Device`]
//! loads the artifact as a [`Kernel`] and owns [`Buffer`]s. A [`Stream`] runs transfers and kernels
//! in order; a [`Graph`] is recorded once and replayed. The back end follows from the ABI of the
//! bundle's libraries, and the code is the same for all of them.
//!
//! ```no_run
//! use hrx::exec::{Compiler, Device, Request, Selector, Source, args};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let bundle = hrx::Bundle::resolve()?;
//! let device = Device::open(&bundle, Selector::Gpu)?;
//! let request = Request::new(Source::read("scale.comp")?, &device.info().target);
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
//! Only launching a kernel is `unsafe`. Whatever the caller drops, memory and kernels stay alive
//! until the device has finished with them. The compiler and the driver run in this process, so
//! give them only source and code that you trust.

#![cfg(feature = "exec")]
#![cfg_attr(not(feature = "vulkan"), allow(dead_code, unused_variables))]

#[cfg(feature = "amd")]
mod amdf;
mod arg;
mod array;
mod backend;
mod budget;
mod buffer;
#[doc(hidden)]
pub mod capability;
#[doc(hidden)]
pub mod capture;
mod compile;
#[doc(hidden)]
pub mod corpus;
mod device;
mod element;
mod error;
mod event;
#[cfg(feature = "vulkan")]
mod glslang;
mod graph;
mod info;
mod kernel;
#[cfg(feature = "amd")]
mod loom;
mod mix;
mod pool;
mod schedule;
#[cfg(feature = "vulkan")]
mod spirv;
mod stream;
mod transfer;
#[cfg(feature = "vulkan")]
mod vulkan;

pub use half::{bf16, f16};

#[doc(inline)]
pub use crate::__hrx_args as args;
#[cfg(feature = "amd")]
pub use amdf::ImageError;
pub use arg::Arg;
#[doc(hidden)]
pub use array::{Array, Scalar};
pub use budget::Budget;
pub use buffer::{Buffer, View};
pub use capability::ArchDomain;
pub use compile::{
    Artifact, Compiler, CompilerId, Diagnostic, Format, KernelCache, Report, Request, Severity,
    Source,
};
pub use device::{Device, devices};
pub use element::{Element, ElementType};
pub use error::{Error, Result};
pub use event::{Event, Timestamp};
pub use graph::{Graph, GraphBuilder};
pub use info::{DeviceInfo, DeviceKind, Limits, Selector};
pub use kernel::{Access, Grid, Kernel, Parameter, ParameterKind, Signature};
pub use stream::Stream;
pub use transfer::Readback;

/// Locks a mutex whose data stays consistent even if a holder panicked.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// A number that no other device, stream or batch in this process has. Never zero.
fn unique_id() -> u64 {
    static NEXT: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(1);
    NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed)
}
