//! Instances, endpoints and devices.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use hrx_exec::code::amd::targets::{Family, Target};

use crate::abi::{self, *};
use crate::control;
use crate::memory::Scope;
use crate::world::{Outcome, World, array, c_text, call, fill, get, list, put};

pub const QUEUE_COMMAND_TYPE_GPU_PM4: u32 = 1;
pub const QUEUE_COMMAND_TYPE_GPU_SDMA: u32 = 2;
pub const NPU_TARGET: &str = "amd.xdna.strix_halo.17f0_11";

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Model {
    Gpu(&'static Target),
    /// A GPU that the runtime must list and refuse.
    Gfx1030,
    Npu,
}

impl Model {
    fn all() -> Vec<Self> {
        let names = control::text("devices").unwrap_or_else(|| "gfx1151+npu".into());
        let model = |name| match name {
            "npu" => Some(Self::Npu),
            "gfx1030" => Some(Self::Gfx1030),
            _ => Target::named(name).map(Self::Gpu),
        };
        names.split('+').filter_map(model).collect()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu(target) => target.name,
            Self::Gfx1030 => "gfx1030",
            Self::Npu => "npu",
        }
    }

    pub fn family(self) -> Option<Family> {
        if let Self::Gpu(target) = self { Some(target.family) } else { None }
    }

    pub fn families(self) -> &'static [u32] {
        match self {
            Self::Npu => &[QUEUE_COMMAND_TYPE_XDNA],
            _ if self.family() == Some(Family::Gfx94) => {
                &[QUEUE_COMMAND_TYPE_GPU_SDMA, QUEUE_COMMAND_TYPE_GPU_AQL]
            }
            _ => &[
                QUEUE_COMMAND_TYPE_GPU_PM4,
                QUEUE_COMMAND_TYPE_GPU_SDMA,
                QUEUE_COMMAND_TYPE_GPU_AQL,
            ],
        }
    }

    /// gfx942's 304 compute units do not divide among its 32 shader engines, as on the MI300X.
    pub fn gpu(self) -> GpuEndpointInfo {
        let (wavefront_size, compute_unit_count, xcc_count, engines) = match self.name() {
            "gfx942" => (64, 304, 8, 4),
            "gfx950" => (64, 256, 8, 4),
            _ => (32, control::number("compute-units").unwrap_or(40) as u32, 1, 2),
        };
        let number: u32 = self.name()["gfx".len()..].parse().unwrap();
        let [major, minor, stepping] = [number / 100, number / 10 % 10, number % 10];
        GpuEndpointInfo {
            gfx_ip: GfxIp { major, minor, stepping },
            compute: GpuCompute {
                wavefront_size,
                compute_unit_count,
                maximum_wave_count_per_compute_unit: 32,
                maximum_scratch_wave_count_per_compute_unit: 32,
                local_data_share_byte_length: if self.name() == "gfx950" {
                    160 << 10
                } else {
                    64 << 10
                },
            },
            topology: GpuTopology { xcc_count, shader_engine_count_per_xcc: engines },
            ..Default::default()
        }
    }

    fn summary(self, index: usize) -> EndpointSummary {
        EndpointSummary {
            id: EndpointId { words: [0x51, index as u64] },
            engine_kind: if self == Self::Npu { ENGINE_KIND_XDNA } else { ENGINE_KIND_GPU },
            type_flags: ENDPOINT_TYPE_FLAG_SOFTWARE_DEVICE,
            name: c_text(&format!("Simulated {}", self.name())),
        }
    }
}

pub struct Instance {
    lifetime: u32,
    pub scope: usize,
}

pub struct Endpoint {
    instance: usize,
    index: usize,
    pub model: Model,
    faulted: Arc<AtomicBool>,
}

pub struct Device {
    pub instance: usize,
    endpoint: usize,
    pub model: Model,
    /// A fault stops every queue in its address space, and later ones too.
    pub faulted: Arc<AtomicBool>,
    /// Lines of instructions by address. Only an invalidation removes them.
    pub icache: Mutex<HashMap<u64, [u8; 64]>>,
}

pub fn install(api: &mut Api) {
    api.instance_create = Some(instance_create);
    api.instance_destroy = Some(instance_destroy);
    api.endpoint_enumerate = Some(endpoint_enumerate);
    api.endpoint_open = Some(endpoint_open);
    api.endpoint_query_info = Some(endpoint_query_info);
    api.endpoint_query_queue_family_info = Some(queue_family_info);
    api.endpoint_close = Some(endpoint_close);
    api.device_destroy = Some(device_destroy);
}

extern "C" fn instance_create(
    info: *const InstanceCreateInfo,
    out: *mut *mut abi::Instance,
) -> Status {
    call("instance_create", |world| {
        let info = get(info)?;
        ensure!(info.native_lifetime <= 1 && info.reserved == 0, "bad lifetime or reserved field");
        ensure!(info.host_allocator == [0; 4], "allocators are not modelled");
        let instance = world.instances.add(Instance { lifetime: info.native_lifetime, scope: 0 });
        let scope = world
            .scopes
            .add::<()>(Scope { kind: MEMORY_SCOPE_KIND_SYSTEM, owner: instance as usize });
        world.instances.get_mut(instance as usize)?.scope = scope as usize;
        put(out, instance)
    })
}

extern "C" fn instance_destroy(instance: *mut abi::Instance) -> Status {
    call("instance_destroy", |world| {
        let id = instance as usize;
        world.endpoints.none_left(|endpoint| endpoint.instance == id)?;
        let instance = world.instances.remove(id)?;
        ensure!(
            instance.lifetime != NATIVE_LIFETIME_PROCESS,
            "a process-lifetime instance must be kept until exit"
        );
        world.scopes.remove(instance.scope).map(drop)
    })
}

extern "C" fn endpoint_enumerate(
    instance: *mut abi::Instance,
    capacity: u32,
    out: *mut EndpointSummary,
    count: *mut u32,
) -> Status {
    call("endpoint_enumerate", |world| {
        world.instances.get(instance as usize)?;
        let all: Vec<_> =
            Model::all().iter().enumerate().map(|(index, model)| model.summary(index)).collect();
        // Unlike the other enumerations, counting succeeds.
        if capacity == 0 { put(count, all.len() as u32) } else { list(&all, capacity, out, count) }
    })
}

extern "C" fn endpoint_open(
    instance: *mut abi::Instance,
    id: *const EndpointId,
    out: *mut *mut abi::Endpoint,
) -> Status {
    call("endpoint_open", |world| {
        world.instances.get(instance as usize)?;
        let [0x51, index] = array(id, 1)?[0].words else {
            return Err(misuse!("not an endpoint's id"));
        };
        let model = *Model::all().get(index as usize).ok_or(STATUS_CODE_NOT_FOUND)?;
        put(
            out,
            world.endpoints.add(Endpoint {
                instance: instance as usize,
                index: index as usize,
                model,
                faulted: Arc::default(),
            }),
        )
    })
}

extern "C" fn endpoint_query_info(endpoint: *mut abi::Endpoint, out: *mut EndpointInfo) -> Status {
    call("endpoint_query_info", |world| {
        let &Endpoint { model, index, .. } = world.endpoints.get(endpoint as usize)?;
        let EndpointSummary { id, engine_kind, type_flags, name } = model.summary(index);
        let (vendor_id, device_id, revision_id) =
            if model == Model::Npu { (0x1022, 0x17f0, 0x11) } else { (0x1002, 0, 0) };
        let pci = PciInfo { vendor_id, device_id, revision_id, ..Default::default() };
        let queue_family_count = model.families().len() as u32;
        fill(
            out,
            EndpointInfo {
                id,
                engine_kind,
                type_flags,
                name,
                pci,
                queue_family_count,
                ..Default::default()
            },
        )
    })
}

extern "C" fn queue_family_info(
    endpoint: *mut abi::Endpoint,
    ordinal: u32,
    out: *mut QueueFamilyInfo,
) -> Status {
    call("endpoint_query_queue_family_info", |world| {
        let model = world.endpoints.get(endpoint as usize)?.model;
        let command_type = *model
            .families()
            .get(ordinal as usize)
            .ok_or_else(|| misuse!("no family {ordinal}"))?;
        let mut family =
            QueueFamilyInfo { ordinal, command_type, format_version: 1, ..Default::default() };
        if model == Model::Npu {
            family.publication_modes = QUEUE_PUBLICATION_MODE_KERNEL;
        } else {
            family.publication_modes = QUEUE_PUBLICATION_MODE_USER;
            family.format_features = crate::queue::features(command_type);
            family.cache_operations =
                CACHE_OPERATIONS_RELEASE_TO_SYSTEM | CACHE_OPERATIONS_ACQUIRE_FROM_SYSTEM;
            family.user_queue_capabilities = USER_QUEUE_CAPABILITY_HOST_PRODUCER;
            family.producer_modes = 1 << QUEUE_PRODUCER_MODE_SINGLE;
            family.priority_capabilities = 1 << QUEUE_PRIORITY_NORMAL;
            family.minimum_ring_byte_length = 4096;
            family.maximum_ring_byte_length = crate::queue::MAX_RING_BYTES;
            family.ring_byte_length_alignment = 4096;
        }
        fill(out, family)
    })
}

extern "C" fn endpoint_close(endpoint: *mut abi::Endpoint) -> Status {
    call("endpoint_close", |world| {
        world.devices.none_left(|device| device.endpoint == endpoint as usize)?;
        world.endpoints.remove(endpoint as usize).map(drop)
    })
}

pub extern "C" fn gpu_endpoint_query_info(
    endpoint: *mut abi::Endpoint,
    out: *mut GpuEndpointInfo,
) -> Status {
    call("gpu.endpoint_query_info", |world| {
        let model = world.endpoints.get(endpoint as usize)?.model;
        ensure!(model != Model::Npu, "the endpoint is not a GPU");
        fill(out, model.gpu())
    })
}

pub extern "C" fn gpu_device_create(
    endpoint: *mut abi::Endpoint,
    info: *const GpuDeviceCreateInfo,
    out: *mut *mut abi::Device,
) -> Status {
    call("gpu.device_create", |world| {
        ensure!(get(info)?.reserved == 0, "the reserved field is set");
        put(out, device_create(world, endpoint as usize, false)?)
    })
}

pub fn device_create(world: &mut World, endpoint: usize, npu: bool) -> Outcome<*mut abi::Device> {
    let &Endpoint { instance, model, .. } = world.endpoints.get(endpoint)?;
    ensure!((model == Model::Npu) == npu, "the endpoint is another kind of engine");
    if !npu
        && control::flag("old-kernel")
        && world.instances.get(instance)?.lifetime == NATIVE_LIFETIME_INSTANCE
    {
        return Err(STATUS_CODE_UNSUPPORTED.into());
    }
    let (faulted, icache) = (world.endpoints.get(endpoint)?.faulted.clone(), Mutex::default());
    let device = world.devices.add(Arc::new(Device { instance, endpoint, model, faulted, icache }));
    // libamdf gives an integrated GPU no memory of its own.
    if matches!(model, Model::Gpu(target) if !target.integrated || control::flag("local-memory")) {
        world.scopes.add::<()>(Scope { kind: MEMORY_SCOPE_KIND_LOCAL, owner: device as usize });
    }
    Ok(device)
}

extern "C" fn device_destroy(device: *mut abi::Device) -> Status {
    call("device_destroy", |world| {
        let id = device as usize;
        world.queues.none_left(|owner| owner.queue.device_id == id)?;
        world.contexts.none_left(|context| context.device == id)?;
        world
            .memories
            .none_left(|memory| memory.accesses.iter().any(|access| access.device == id))?;
        world.scopes.1.retain(|_, scope| scope.owner != id);
        world.devices.remove(id).map(drop)
    })
}
