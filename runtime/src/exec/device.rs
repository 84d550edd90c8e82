//! Listing and opening devices, and what an open one makes.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::{fmt, mem};

use super::backend::{self, Driver, Placement, Queue};
use super::buffer::{Allocation, Lease};
use super::event::Progress;
use super::kernel::{Loaded, check_workgroup, within};
use super::pool::Pool;
use super::{
    Artifact, Budget, Buffer, DeviceInfo, Element, Error, GraphBuilder, Kernel, Result, Selector,
    Stream, lock, unique_id,
};
use crate::{Bundle, Library};

/// Lists the devices that the bundle's device library finds on this machine.
pub fn devices(bundle: &Bundle) -> Result<Vec<DeviceInfo>> {
    driver(&bundle.library("device")?)?.devices()
}

/// The library's running driver, or a new one. Some allow a process only one at a time.
pub(super) fn driver(library: &Library) -> Result<Arc<dyn Driver>> {
    static RUNNING: Mutex<Vec<(PathBuf, Weak<dyn Driver>)>> = Mutex::new(Vec::new());
    let mut running = lock(&RUNNING);
    running.retain(|(_, driver)| driver.strong_count() > 0);
    let known = running.iter().find(|(path, _)| path == library.path());
    if let Some(driver) = known.and_then(|(_, driver)| driver.upgrade()) {
        return Ok(driver);
    }
    let driver = backend::driver(library)?;
    running.push((library.path().to_owned(), Arc::downgrade(&driver)));
    Ok(driver)
}

/// An open device. Clones share it, and it can be used from any thread.
///
/// Opening the same hardware twice gives two devices, which share no buffers, kernels or budget.
#[derive(Clone)]
pub struct Device(pub(super) Arc<Open>);

pub(super) struct Open {
    pub id: u64,
    pub info: DeviceInfo,
    pub scratch: Pool,
    pub uploads: Pool,
    pub readbacks: Pool,
    budget: Budget,
    /// The streams that still exist.
    streams: Mutex<Vec<Weak<Progress>>>,
    /// Streams that were dropped before their work had finished.
    orphans: Mutex<Vec<Orphan>>,
    pub raw: Box<dyn backend::Device>,
    _driver: Arc<dyn Driver>,
}

/// What must stay alive until a dropped stream reaches `point`.
pub(super) struct Orphan {
    pub _queue: Box<dyn Queue>,
    pub progress: Arc<Progress>,
    pub point: u64,
}

impl Device {
    /// Opens one of the bundle's [`devices`].
    pub fn open(bundle: &Bundle, selector: Selector) -> Result<Self> {
        let driver = driver(&bundle.library("device")?)?;
        let info = selector.pick(&driver.devices()?)?.clone();
        if let Some(reason) = info.unusable {
            return Err(Error::UnusableDevice { device: info.name, reason });
        }
        Ok(Self(Arc::new(Open {
            id: unique_id(),
            raw: driver.open(&info)?,
            info,
            scratch: Pool::default(),
            uploads: Pool::default(),
            readbacks: Pool::default(),
            budget: Budget::unlimited(),
            streams: Mutex::default(),
            orphans: Mutex::default(),
            _driver: driver,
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
    pub fn buffer<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        Ok(Buffer::new(self.0.allocate(self.0.size_of::<T>(len)?, Placement::Device)?, len))
    }

    /// Like [`Self::buffer`], in memory that kernels of all the device's targets reach without a
    /// copy: a GPU's and those of the NPU beside it.
    pub fn shared_buffer<T: Element>(&self, len: usize) -> Result<Buffer<T>> {
        Ok(Buffer::new(self.0.allocate(self.0.size_of::<T>(len)?, Placement::Shared)?, len))
    }

    /// Loads a kernel, after checking its code and what it needs against this device.
    ///
    /// The driver compiles it in this process, and may crash on instructions that are invalid.
    pub fn load(&self, artifact: &Artifact) -> Result<Kernel> {
        let limits = self.0.info.limits;
        let (raw, signature) = self.0.raw.load(artifact)?;
        if let Some(size) = signature.workgroup {
            check_workgroup(size, &limits, signature.max_workgroup_threads)?;
        }
        Ok(Kernel(Arc::new(Loaded { raw, signature, device: self.0.id, limits, batch: 0.into() })))
    }

    /// Makes a stream.
    pub fn stream(&self) -> Result<Stream> {
        let queue = self.0.raw.queue()?;
        let progress = Arc::new(Progress::new(self.0.id, queue.timeline()));
        let mut streams = lock(&self.0.streams);
        streams.retain(|stream| stream.strong_count() > 0);
        streams.push(Arc::downgrade(&progress));
        Ok(Stream::new(self.clone(), queue, progress))
    }

    /// Starts recording a graph.
    pub fn graph(&self) -> GraphBuilder {
        GraphBuilder::new(self.clone())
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

    pub fn allocate(&self, bytes: u64, placement: Placement) -> Result<Arc<Lease>> {
        let charge = match placement {
            Placement::Upload | Placement::Readback => None,
            Placement::Device | Placement::Shared => {
                Some(self.budget.charge(bytes).or_else(|_| {
                    self.collect();
                    let limit = self.budget.limit().unwrap_or(u64::MAX);
                    self.scratch
                        .evict(self.budget.used().saturating_add(bytes).saturating_sub(limit));
                    self.budget.charge(bytes)
                })?)
            }
        };
        let memory = match self.raw.allocate(bytes, placement) {
            Err(Error::OutOfMemory { .. }) => {
                self.trim();
                self.raw.allocate(bytes, placement)
            }
            other => other,
        }?;
        Ok(Arc::new(Lease(Arc::new(Allocation {
            memory,
            _charge: charge,
            device: self.id,
            bytes,
            batch: 0.into(),
            stream: Allocation::NO_STREAM.into(),
        }))))
    }

    /// Releases what the finished work of every stream held.
    pub fn collect(&self) {
        for progress in lock(&self.streams).iter().filter_map(Weak::upgrade) {
            // A stream that cannot be asked keeps what it holds; its own waits report why.
            let _ = progress.poll();
        }
        lock(&self.orphans).retain(|orphan| !orphan.progress.has_retired(orphan.point));
    }

    fn trim(&self) {
        self.collect();
        for pool in [&self.scratch, &self.uploads, &self.readbacks] {
            pool.evict(u64::MAX);
        }
    }

    pub fn adopt(&self, orphan: Orphan) {
        lock(&self.orphans).push(orphan);
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.collect();
        // The device may still touch whatever these hold, so it is never freed.
        lock(&self.orphans).drain(..).for_each(mem::forget);
    }
}
