//! What a device library or a compiler must provide.
//!
//! The layer above validates everything once, so a back end may rely on these promises:
//!
//! - Every memory, kernel and program that it is handed was made by the same device.
//! - Ranges are in bounds and not empty, the two sides of a copy don't overlap, arguments match
//!   the kernel's [`Signature`], and the launch is within the device's [`Limits`](crate::Limits).
//! - Whatever a command or program refers to, and the queue itself, stays alive until the queue's
//!   timeline has passed it. If that never happens, it is leaked.
//! - The host reads or writes a range of staging memory only while the device isn't using it.
//! - A submission has at most [`BATCH_COMMANDS`] commands, replays and timestamps, and at most
//!   [`MAX_IN_FLIGHT`] submissions of a queue are unfinished.
//!
//! Objects are dropped in any order and on any thread, so each keeps alive what it needs.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use crate::artifact::Capture;
use crate::artifact::{Artifact, Compiled, Request};
use crate::error::{Error, Result};
pub(crate) use crate::memory::allocation::Memory;
use crate::memory::allocation::Region;
use crate::memory::arg::Arg;
use crate::types::grid::Grid;
use crate::types::info::DeviceInfo;
use crate::types::signature::Signature;

/// A stream submits by itself once it has recorded this many commands.
pub(crate) const BATCH_COMMANDS: usize = 256;
/// A stream waits for its oldest submission before it has more than this many unfinished.
pub(crate) const MAX_IN_FLIGHT: u64 = 64;

/// A started device library. While any of its devices is open, the process has only this one.
pub(crate) trait Driver: Send + Sync {
    /// The devices in a stable order, each with its position as its `index`.
    fn devices(&self) -> Result<Vec<DeviceInfo>>;
    /// Why drivers that are installed did not load, in the library's own words.
    fn faults(&self) -> Vec<String> {
        Vec::new()
    }
    /// Opens one of [`Self::devices`].
    fn open(&self, info: &DeviceInfo) -> Result<Box<dyn Device>>;
    /// Has one of them compile the artifact, and asks it for its listing and statistics.
    fn capture(&self, info: &DeviceInfo, _artifact: &Artifact) -> Result<Capture> {
        Err(Error::Unsupported { what: "a capture".into(), by: info.name.clone() })
    }
}

/// Where memory lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Placement {
    /// The fastest memory for kernels. The host never touches it.
    Device,
    /// Reachable without a copy by kernels of each of the device's targets.
    Shared,
    /// Staging that the host writes and the device copies from.
    Upload,
    /// Staging that the device copies to and the host reads.
    Readback,
}

/// An open device.
pub(crate) trait Device: Send + Sync {
    /// Fails with [`Error::OutOfMemory`] when freeing something might help.
    fn allocate(&self, bytes: u64, placement: Placement) -> Result<Box<dyn Memory>>;
    /// Checks the artifact's format, target and bytes, and loads it.
    fn load(&self, artifact: &Artifact) -> Result<(Box<dyn Kernel>, Signature)>;
    fn queue(&self) -> Result<Box<dyn Queue>>;
    /// Prepares commands for replay. Those within a stage are independent, and each stage comes
    /// after the one before. No stage is empty, but the list may be.
    fn prepare(&self, stages: &[Vec<Command<'_>>]) -> Result<Box<dyn Program>>;
}

/// A loaded kernel.
pub(crate) trait Kernel: Any + Send + Sync {
    /// Nothing, where launches cannot add shared memory.
    fn dynamic_shared(&self) -> Option<DynamicShared> {
        None
    }
}

/// The shared memory that a launch may add to what a kernel declares.
#[derive(Clone, Copy)]
pub(crate) struct DynamicShared {
    /// The code is known to use it, so a launch must give its size.
    pub required: bool,
    /// What the device has left.
    pub max_bytes: u32,
}

/// Prepared commands. Several queues may replay them at once, each many times over.
pub(crate) trait Program: Any + Send + Sync {}

/// One unit of work.
#[derive(Clone, Copy)]
pub(crate) enum Command<'a> {
    Dispatch(Dispatch<'a>),
    /// Equal lengths, at any alignment.
    Copy {
        to: Region<'a>,
        from: Region<'a>,
    },
    /// At any alignment: the byte at offset `n` of the memory becomes `pattern[n % 4]`.
    Fill {
        to: Region<'a>,
        pattern: [u8; 4],
    },
}

/// A checked kernel launch.
#[derive(Clone, Copy)]
pub(crate) struct Dispatch<'a> {
    pub kernel: &'a dyn Kernel,
    pub groups: [u32; 3],
    pub workgroup: [u32; 3],
    /// Dynamic shared memory for each workgroup.
    pub shared_bytes: u32,
    /// One for each parameter, in order.
    pub args: &'a [Arg<'a>],
}

/// An in-order queue: everything comes after all that was recorded before it, and sees its writes.
///
/// A method other than `submit` and `start` that fails has recorded nothing.
pub(crate) trait Queue: Send {
    fn timeline(&self) -> Arc<dyn Timeline>;
    fn record(&mut self, command: &Command<'_>) -> Result<()>;
    fn replay(&mut self, program: &dyn Program) -> Result<()>;
    /// Holds back what is recorded next until another queue of this device reaches `point`, which
    /// has been submitted. Called only at the start of a submission, before
    /// any command.
    fn wait_for(&mut self, other: &dyn Timeline, point: u64) -> Result<()>;
    /// Notes the device's clock once everything before has finished.
    fn timestamp(&mut self) -> Result<Arc<dyn Stamp>>;
    /// Starts what was recorded, possibly nothing. The timeline reaches `point`, which counts up
    /// from 1, when that has finished. After a failure the queue is not used again.
    fn submit(&mut self, point: u64) -> Result<()>;
    /// Starts what was recorded and leaves the submission open, where that is cheaper than ending
    /// it. False means that nothing was done. After a failure the queue is not used again.
    fn start(&mut self) -> Result<bool> {
        Ok(false)
    }
    /// Bounds the waits that the other methods make on the host, for a back end that makes any.
    fn set_timeout(&mut self, _timeout: Option<Duration>) {}
}

/// How far a queue has got. It may outlive the queue.
pub(crate) trait Timeline: Any + Send + Sync {
    /// The last point reached. Doesn't block.
    fn reached(&self) -> Result<u64>;
    /// Waits for a submitted point. False means that time ran out.
    fn wait(&self, point: u64, timeout: Option<Duration>) -> Result<bool>;
}

/// A reading of the device's clock.
pub(crate) trait Stamp: Any + Send + Sync {
    /// The time since another reading on this device, or zero if that one is the later. Both have
    /// finished.
    fn since(&self, earlier: &dyn Stamp) -> Result<Duration>;
}

/// A compiler. Its output depends on the request alone: it reads no file and no variable.
pub(crate) trait Compiler: Send + Sync {
    /// Part of the cache key. Raise it when these bindings would answer a request differently.
    fn revision(&self) -> u32;
    /// Refuses by name any target or option that it lacks.
    fn compile(&self, request: &Request) -> Result<Compiled>;
    /// Evaluates the artifact's launch program.
    fn launch(&self, artifact: &Artifact, _workload: &[u64]) -> Result<Grid> {
        Err(Error::Unsupported {
            what: "a launch configuration".into(),
            by: format!("{} code", artifact.format()),
        })
    }
}
