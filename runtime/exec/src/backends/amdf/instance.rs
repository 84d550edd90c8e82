//! The libamdf instance, its endpoints, and the devices made from them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, Weak};

use hrx_install::sync::lock;

use super::abi;
use super::api::{Handle, Tables, check, enumerate, leak_on_failure, text};
use crate::error::{Error, Result};

pub struct Instance {
    pub tables: Tables,
    pub raw: Handle<abi::Instance>,
    lifetime: u32,
    pub endpoints: Vec<Endpoint>,
}

/// A device that has been found and not activated.
pub struct Endpoint {
    raw: Handle<abi::Endpoint>,
    pub name: String,
    /// The library says that there is no hardware behind it.
    pub simulated: bool,
    pub is_npu: bool,
    /// What it is and how to reach it, or why that could not be learnt.
    pub engine: Result<Engine, String>,
    device: Mutex<Weak<Device>>,
    /// After a memory fault, nothing more runs in this instance's address space on the GPU.
    faulted: AtomicBool,
}

#[derive(Clone)]
pub struct Engine {
    pub target: String,
    /// The queue family that hrx uses.
    pub family: u32,
    /// All zero for an NPU.
    pub gpu: Gpu,
}

#[derive(Clone, Copy, Default)]
pub struct Gpu {
    pub compute: abi::GpuCompute,
    pub topology: abi::GpuTopology,
    pub timestamps: bool,
    /// The least and the most bytes that a queue's ring may have.
    pub ring_bytes: [u64; 2],
}

impl Instance {
    /// `None` means that the kernel driver does not offer this lifetime.
    pub fn create(tables: Tables, lifetime: u32) -> Result<Option<Arc<Self>>> {
        let info = abi::InstanceCreateInfo { native_lifetime: lifetime, ..Default::default() };
        let mut raw = std::ptr::null_mut();
        // SAFETY: both pointers are to locals of the right types.
        match unsafe { status!(tables.core, instance_create(&info, &mut raw)) } {
            abi::STATUS_CODE_UNSUPPORTED => return Ok(None),
            status => check("instance_create", status)?,
        }
        let mut instance = Self { tables, raw: Handle(raw), lifetime, endpoints: Vec::new() };
        // SAFETY: the instance is live, and `enumerate` passes an array of that capacity.
        let list = |capacity, array, total| unsafe {
            status!(tables.core, endpoint_enumerate(raw, capacity, array, total))
        };
        for summary in enumerate("endpoint_enumerate", list)? {
            if [abi::ENGINE_KIND_GPU, abi::ENGINE_KIND_XDNA].contains(&summary.engine_kind) {
                instance.endpoints.push(instance.open(&summary));
            }
        }
        // GPUs first.
        instance.endpoints.sort_by_key(|endpoint| endpoint.is_npu);
        Ok(Some(Arc::new(instance)))
    }

    /// One endpoint that cannot be opened must not hide the others, so this does not fail.
    fn open(&self, summary: &abi::EndpointSummary) -> Endpoint {
        let is_npu = summary.engine_kind == abi::ENGINE_KIND_XDNA;
        let mut raw = std::ptr::null_mut();
        // SAFETY: the instance is live and listed this id.
        let opened =
            unsafe { call!(self.tables.core, endpoint_open(self.raw.0, &summary.id, &mut raw)) };
        Endpoint {
            engine: opened
                .and_then(|()| self.examine(raw, is_npu))
                .unwrap_or_else(|error| Err(first_line(&error))),
            raw: Handle(raw),
            name: text(&summary.name),
            simulated: summary.type_flags & abi::ENDPOINT_TYPE_FLAG_SOFTWARE_DEVICE != 0,
            is_npu,
            device: Mutex::default(),
            faulted: false.into(),
        }
    }

    fn examine(
        &self,
        endpoint: *mut abi::Endpoint,
        is_npu: bool,
    ) -> Result<Result<Engine, String>> {
        let Tables { core, gpu, xdna } = &self.tables;
        // SAFETY: the endpoint is open.
        let info = unsafe { output!(core, endpoint_query_info(endpoint))? };
        let families = (0..info.queue_family_count)
            // SAFETY: the endpoint is open and has this many families.
            .map(|ordinal| unsafe {
                output!(core, endpoint_query_queue_family_info(endpoint, ordinal))
            })
            .collect::<Result<Vec<_>>>()?;

        if is_npu {
            let Some(xdna) = xdna else {
                return Ok(Err("this libamdf was built without NPU support".into()));
            };
            // SAFETY: the endpoint is an open NPU.
            let target = text(&unsafe { output!(xdna, endpoint_query_info(endpoint))? }.target_id);
            let family = families.iter().find(|family| {
                family.command_type == abi::QUEUE_COMMAND_TYPE_XDNA
                    && family.publication_modes & abi::QUEUE_PUBLICATION_MODE_KERNEL != 0
            });
            let engine =
                family.map(|family| Engine { target, family: family.ordinal, gpu: Gpu::default() });
            return Ok(engine.ok_or_else(|| "it offers no kernel queue".into()));
        }

        // SAFETY: the endpoint is an open GPU.
        let abi::GpuEndpointInfo { gfx_ip, compute, topology, .. } =
            unsafe { output!(gpu, endpoint_query_info(endpoint))? };
        let target = format!("gfx{}{:x}{:x}", gfx_ip.major, gfx_ip.minor, gfx_ip.stepping);
        let fences =
            abi::CACHE_OPERATIONS_RELEASE_TO_SYSTEM | abi::CACHE_OPERATIONS_ACQUIRE_FROM_SYSTEM;
        let family = families.iter().find(|family| {
            (family.command_type, family.format_version)
                == (abi::QUEUE_COMMAND_TYPE_GPU_AQL, abi::GPU_AQL_QUEUE_FORMAT_VERSION_1)
                && family.publication_modes & abi::QUEUE_PUBLICATION_MODE_USER != 0
                && family.cache_operations & fences == fences
        });
        let Some(family) = family else {
            return Ok(Err(format!("this {target} offers no AQL user queue")));
        };
        let timestamps =
            family.format_features & abi::GPU_AQL_FORMAT_FEATURE_DISPATCH_TIMESTAMPS != 0;
        let ring_bytes = [family.minimum_ring_byte_length, family.maximum_ring_byte_length];
        Ok(Ok(Engine {
            target,
            family: family.ordinal,
            gpu: Gpu { compute, topology, timestamps, ring_bytes },
        }))
    }

    /// A new instance, if an endpoint has faulted in this one and the kernel driver allows another.
    pub fn replacement(&self, index: usize) -> Result<Option<Arc<Self>>> {
        let needed = self.endpoints[index].faulted.load(Relaxed);
        match self.lifetime {
            abi::NATIVE_LIFETIME_INSTANCE if needed => Self::create(self.tables, self.lifetime),
            _ => Ok(None),
        }
    }

    /// Activates an endpoint, or shares the device that is already active on it. `None` means
    /// that the kernel driver does not offer this instance's lifetime.
    pub fn device(self: &Arc<Self>, index: usize) -> Result<Option<Arc<Device>>> {
        let endpoint = &self.endpoints[index];
        let unusable = |reason: &String| Error::UnusableDevice {
            device: endpoint.name.clone(),
            reason: reason.clone(),
        };
        let engine = endpoint.engine.as_ref().map_err(unusable)?.clone();
        if endpoint.faulted.load(Relaxed) {
            let reason = "it faulted, and before KFD 1.19 only a new process can use it again";
            return Err(unusable(&reason.into()));
        }
        let mut active = lock(&endpoint.device);
        if let Some(device) = active.upgrade() {
            return Ok(Some(device));
        }
        let mut raw = std::ptr::null_mut();
        // SAFETY: the endpoint is open, and each table is given its own kind of endpoint.
        let status = unsafe {
            match self.tables.xdna.filter(|_| endpoint.is_npu) {
                Some(xdna) => {
                    status!(xdna, device_create(endpoint.raw.0, &Default::default(), &mut raw))
                }
                None => status!(
                    self.tables.gpu,
                    device_create(endpoint.raw.0, &Default::default(), &mut raw)
                ),
            }
        };
        if status == abi::STATUS_CODE_UNSUPPORTED {
            return Ok(None);
        }
        check("device_create", status)?;
        let device = Arc::new(Device {
            raw: Handle(raw),
            engine,
            is_npu: endpoint.is_npu,
            index,
            instance: self.clone(),
        });
        *active = Arc::downgrade(&device);
        if self.lifetime == abi::NATIVE_LIFETIME_PROCESS {
            // The kernel keeps such a device's state until exit, and may refuse to make a second.
            std::mem::forget(device.clone());
        }
        Ok(Some(device))
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let core = &self.tables.core;
        let open = self.endpoints.iter().filter(|endpoint| !endpoint.raw.0.is_null());
        // SAFETY: each device holds the instance, so none is left.
        let failures = open
            .filter(|endpoint| unsafe { status!(core, endpoint_close(endpoint.raw.0)) } != 0)
            .count();
        if failures == 0 && self.lifetime == abi::NATIVE_LIFETIME_INSTANCE {
            // SAFETY: its endpoints are closed. If this fails, there is nothing more to release.
            unsafe { status!(core, instance_destroy(self.raw.0)) };
        }
    }
}

/// An active GPU or NPU. Its memory and queues hold it.
pub struct Device {
    pub raw: Handle<abi::Device>,
    pub engine: Engine,
    pub is_npu: bool,
    /// Its endpoint's position.
    index: usize,
    pub instance: Arc<Instance>,
}

impl Device {
    pub fn core(&self) -> &abi::Api {
        &self.instance.tables.core
    }

    /// Keeps it from being shared with whoever opens its endpoint next.
    pub fn mark_lost(&self) {
        self.instance.endpoints[self.index].faulted.store(true, Relaxed);
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: nothing that was made from the device is left.
        leak_on_failure(
            unsafe { status!(self.core(), device_destroy(self.raw.0)) },
            &self.instance,
        );
    }
}

/// An error without its hint.
pub fn first_line(error: &Error) -> String {
    error.to_string().lines().next().unwrap_or_default().to_owned()
}
