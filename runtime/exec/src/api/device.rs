//! Listing and opening devices, and what an open one makes.

use std::collections::VecDeque;
use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};

use hrx_install::sync::lock;
use hrx_install::{Bundle, Library};

use super::kernel::{Kernel, Loaded};
use super::pool::Pool;
use super::progress::Progress;
use crate::artifact::Artifact;
use crate::error::{Error, Result};
use crate::id::unique_id;
use crate::limits::{check_workgroup, within};
use crate::memory::allocation::{Allocation, Block, Lease};
use crate::memory::budget::{Budget, Charge};
use crate::memory::buffer::Buffer;
use crate::process::{PerProcess, ProcessLocal};
use crate::traits::{self, Driver, Placement};
use crate::types::element::Plain;
use crate::types::info::{DeviceInfo, Selector};

/// How many streams with unfinished work are asked before a pool grows.
const STREAMS_ASKED: usize = 8;

/// Lists the devices that the bundle's device library finds on this machine.
pub fn devices(bundle: &Bundle) -> Result<Vec<DeviceInfo>> {
    driver(&bundle.library("device")?)?.devices()
}

/// Like [`devices`], but where there is none because an installed driver does not load, it fails
/// and says why.
pub fn devices_or_fault(bundle: &Bundle) -> Result<Vec<DeviceInfo>> {
    let driver = driver(&bundle.library("device")?)?;
    match (driver.devices()?, driver.faults()) {
        (devices, faults) if devices.is_empty() && !faults.is_empty() => {
            Err(Selector::GpuOrCpu.miss(&devices, faults))
        }
        (devices, _) => Ok(devices),
    }
}

/// The library's running driver, or a new one. Some allow a process only one at a time.
pub(crate) fn driver(library: &Library) -> Result<Arc<dyn Driver>> {
    type Running = Vec<(PathBuf, Weak<dyn Driver>)>;
    static RUNNING: PerProcess<Mutex<Running>> = PerProcess::new();
    let mut running = lock(RUNNING.get());
    running.retain(|(_, driver)| driver.strong_count() > 0);
    let known = running.iter().find(|(path, _)| path == library.path());
    if let Some(driver) = known.and_then(|(_, driver)| driver.upgrade()) {
        return Ok(driver);
    }
    let driver = crate::backends::driver(library)?;
    running.push((library.path().to_owned(), Arc::downgrade(&driver)));
    Ok(driver)
}

/// An open device. Clones share it, and it can be used from any thread.
///
/// Opening the same hardware twice gives two devices, which share no buffers, kernels or budget.
/// A forked child opens its own: what it inherits fails with [`Error::Forked`].
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Open>);

pub(crate) struct Open {
    pub id: u64,
    pub info: DeviceInfo,
    pub scratch: Arc<Pool>,
    pub uploads: Arc<Pool>,
    pub readbacks: Arc<Pool>,
    budget: Budget,
    /// Held while the budget is charged, so that no thread takes the room that another has made.
    charging: Mutex<()>,
    /// The streams that may hold something.
    busy_streams: Mutex<VecDeque<Weak<Progress>>>,
    pub raw: ProcessLocal<Box<dyn traits::Device>>,
    pub driver: ProcessLocal<Arc<dyn Driver>>,
}

impl Device {
    /// Opens one of the bundle's [`devices`].
    pub fn open(bundle: &Bundle, selector: Selector) -> Result<Self> {
        let driver = driver(&bundle.library("device")?)?;
        let devices = driver.devices()?;
        let info = selector
            .choose(&devices)
            .ok_or_else(|| selector.miss(&devices, driver.faults()))?
            .clone();
        if let Some(reason) = info.unusable {
            return Err(Error::UnusableDevice { device: info.name, reason });
        }
        Ok(Self(Arc::new(Open {
            id: unique_id(),
            raw: ProcessLocal::new(driver.open(&info)?),
            info,
            scratch: Arc::default(),
            uploads: Arc::default(),
            readbacks: Arc::default(),
            budget: Budget::unlimited(),
            charging: Mutex::default(),
            busy_streams: Mutex::default(),
            driver: ProcessLocal::new(driver),
        })))
    }

    /// Its name, kind, target and limits.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// Its memory account, which starts with no limit.
    pub fn budget(&self) -> Budget {
        self.0.budget.clone()
    }

    /// Allocates `len` elements, whose values are arbitrary until they are written.
    pub fn buffer<T: Plain>(&self, len: usize) -> Result<Buffer<T>> {
        self.0.buffer(len, Placement::Device)
    }

    /// Like [`Self::buffer`], in memory that kernels of all the device's targets reach without a
    /// copy: a GPU's and those of the NPU beside it.
    pub fn shared_buffer<T: Plain>(&self, len: usize) -> Result<Buffer<T>> {
        self.0.buffer(len, Placement::Shared)
    }

    /// Loads a kernel, after checking its code and what it needs against this device.
    ///
    /// The driver compiles it in this process, and needs its instructions to be valid. They are if
    /// a [`Compiler`](crate::Compiler) made them, or the caller of [`Artifact::from_trusted_code`]
    /// vouched for them.
    pub fn load(&self, artifact: &Artifact) -> Result<Kernel> {
        let limits = self.0.info.limits;
        let (raw, signature) = self.0.raw.own()?.load(artifact)?;
        if let Some(size) = signature.workgroup {
            check_workgroup(size, &limits, signature.max_workgroup_threads)?;
        }
        let name = match (&artifact.report().source, signature.entry.as_str()) {
            (Some(source), "main") => source.clone(),
            (_, entry) => format!("`{entry}`"),
        };
        let layouts = crate::code::buffer_layouts(artifact)?;
        Ok(Kernel(Arc::new(Loaded {
            strides: layouts.iter().map(|layout| layout.as_ref()?.compound_stride()).collect(),
            dynamic_shared: raw.dynamic_shared(),
            raw: ProcessLocal::new(raw),
            signature,
            name,
            device: self.0.id,
            limits,
            batch: 0.into(),
        })))
    }

    /// Frees what finished work still held, and all idle scratch and staging. Doesn't wait.
    pub fn trim(&self) {
        self.0.trim();
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({})", self.0.info)
    }
}

impl Open {
    /// The bytes in a buffer of `len` elements, if the device allows one.
    #[inline]
    pub fn size_of<T>(&self, len: usize) -> Result<u64> {
        if len == 0 {
            return Err(Error::EmptyBuffer);
        }
        let bytes = (len as u64).saturating_mul(size_of::<T>() as u64);
        within("the buffer's size in bytes", bytes, self.info.limits.buffer_bytes)?;
        Ok(bytes)
    }

    fn buffer<T: Plain>(&self, len: usize, placement: Placement) -> Result<Buffer<T>> {
        let block = self.allocate(self.size_of::<T>(len)?, placement)?;
        Ok(Buffer::new(Lease::new(Allocation::new(block, None)), len))
    }

    pub fn allocate(&self, bytes: u64, placement: Placement) -> Result<Block> {
        let raw = self.raw.own()?;
        let charge = match placement {
            Placement::Upload | Placement::Readback => None,
            Placement::Device | Placement::Shared => Some(self.charge(bytes)?),
        };
        let memory = match raw.allocate(bytes, placement) {
            Err(error @ Error::OutOfMemory { .. }) => {
                log::debug!("{}; freeing idle memory and trying again", error.message());
                self.trim();
                raw.allocate(bytes, placement)
            }
            other => other,
        }?;
        Ok(Block { memory: ProcessLocal::new(memory), _charge: charge, device: self.id, bytes })
    }

    /// Charges the budget. It is refused only when nothing is left to release or to evict.
    fn charge(&self, bytes: u64) -> Result<Charge> {
        let _turn = lock(&self.charging);
        while self.budget.excess(bytes) > 0 {
            self.collect();
            if self.scratch.evict(self.budget.excess(bytes)) == 0 {
                break;
            }
        }
        self.budget.charge(bytes)
    }

    /// Has `collect` look at a stream that has begun to hold something.
    pub fn list(&self, progress: &Arc<Progress>) {
        let mut streams = lock(&self.busy_streams);
        if streams.len() == streams.capacity() {
            streams.retain(|stream| stream.strong_count() > 0);
            let len = streams.len();
            streams.reserve(len);
        }
        streams.push_back(Arc::downgrade(progress));
    }

    /// Releases what the finished work of every stream held.
    fn collect(&self) {
        self.collect_until_busy(usize::MAX);
    }

    /// Releases what the finished work of `own` and of some other streams held. A pool asks for this
    /// each time that it has nothing to lend, so the cost must not grow with the number of streams.
    pub fn collect_some(&self, own: &Progress) {
        release_finished(own);
        self.collect_until_busy(STREAMS_ASKED);
    }

    /// Takes the streams in turn, until `limit` of them have been found to hold something still.
    fn collect_until_busy(&self, limit: usize) {
        let (mut streams, mut busy) = (lock(&self.busy_streams), 0);
        for _ in 0..streams.len() {
            let Some(progress) = streams.pop_front().and_then(|it| it.upgrade()) else { continue };
            release_finished(&progress);
            if progress.stays_listed() {
                streams.push_back(Arc::downgrade(&progress));
                busy += 1;
                if busy == limit {
                    break;
                }
            }
        }
    }

    fn trim(&self) {
        self.collect();
        for pool in [&self.scratch, &self.uploads, &self.readbacks] {
            pool.evict(u64::MAX);
        }
    }
}

fn release_finished(progress: &Progress) {
    if !progress.has_retired(progress.submitted())
        && let Err(error) = progress.poll()
    {
        // It keeps what it holds, and its own waits report why.
        log::debug!("cannot release a stream's memory: {}", error.message());
    }
}

impl Selector {
    /// The device that this chooses from a list, or [`Error::NoDevice`].
    pub fn pick<'a>(&self, devices: &'a [DeviceInfo]) -> Result<&'a DeviceInfo, Error> {
        self.choose(devices).ok_or_else(|| self.miss(devices, Vec::new()))
    }

    fn miss(&self, devices: &[DeviceInfo], driver_faults: Vec<String>) -> Error {
        let available = devices.iter().map(DeviceInfo::to_string).collect();
        Error::NoDevice { wanted: self.clone(), available, driver_faults }
    }
}
