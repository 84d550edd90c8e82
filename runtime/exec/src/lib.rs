//! The devices, streams, graphs and compilers of hrx.
//!
//! Applications use the crate `hrx-runtime`, whose module `hrx::exec` re-exports the stable part
//! of this one: the items at its root. The modules serve the other crates of hrx, are versioned in
//! lockstep with them, and may change in any release.

#![cfg_attr(not(feature = "vulkan"), allow(dead_code, unused_variables))]

pub mod api;
pub mod artifact;
pub mod backends;
#[cfg(feature = "amd")]
mod c_types;
pub mod code;
pub mod compilers;
mod error;
mod id;
pub mod limits;
mod memory;
mod process;
mod traits;
pub mod types;

pub use half::{bf16, f16};

pub use api::capability::ArchDomain;
pub use api::catalog::Variant;
pub use api::compile::{Compiler, KERNEL_FOLDER, KernelCache};
pub use api::device::{Device, devices};
pub use api::event::{Event, Timestamp};
pub use api::graph::{Graph, GraphBuilder, Node};
pub use api::kernel::Kernel;
pub use api::profile::NodeTime;
pub use api::recorder::Recorder;
pub use api::stream::Stream;
pub use api::transfer::Readback;
pub use artifact::{Artifact, CompilerId, Report, Request, Source};
#[cfg(feature = "amd")]
pub use error::ImageError;
pub use error::{Error, Result};
pub use memory::arg::Arg;
pub use memory::budget::Budget;
pub use memory::buffer::{Buffer, OwnedView, View};
pub use types::diagnostic::{Diagnostic, Severity};
pub use types::element::{Element, ElementType, Plain};
pub use types::format::Format;
pub use types::grid::Grid;
pub use types::info::{DeviceInfo, DeviceKind, Limits, MatrixShape, Selector};
pub use types::signature::{Access, Parameter, ParameterKind, Signature};
