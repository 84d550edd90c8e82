//! Memory scopes, profiles, allocation and mapping.

use std::ffi::c_void;
use std::ops::Range;

use crate::abi::*;
use crate::control;
use crate::discovery::Model;
use crate::space::{Access, Allocation, LINE};
use crate::world::{Outcome, World, array, call, fill, get, list, put};

/// Each scope has three profiles. The first suits no device, and the second only imports.
const PROFILES: u32 = 3;
const MEMORY_PROFILE_ROLE_IMPORT: u64 = 4;

pub struct Scope {
    pub kind: u32,
    /// The instance, device or context.
    pub owner: usize,
}

pub struct Mapping {
    memory: usize,
    range: Range<u64>,
}

pub fn install(api: &mut Api) {
    api.instance_enumerate_memory_scopes = Some(instance_scopes);
    api.device_enumerate_memory_scopes = Some(device_scopes);
    api.memory_scope_query_info = Some(scope_info);
    api.memory_scope_query_device_profile = Some(device_profile);
    api.memory_create = Some(create);
    api.memory_query_address = Some(query_address);
    api.memory_map = Some(map);
    api.host_mapping_query_info = Some(mapping_info);
    api.host_mapping_cache_control = Some(cache_control);
    api.host_mapping_destroy = Some(unmap);
    api.memory_destroy = Some(destroy);
    let pair_info: extern "C" fn(_, _, _) -> _ = pair_info;
    // SAFETY: only the peer calls this entry, with the signature that it has here.
    api.memory_query_pair_info = unsafe { std::mem::transmute_copy(&pair_info) };
}

pub fn scopes_of(
    world: &World,
    owner: usize,
    capacity: u32,
    out: *mut *mut MemoryScope,
    count: *mut u32,
) -> Outcome {
    let owned = world.scopes.1.iter().filter(|(_, scope)| scope.owner == owner);
    list(&owned.map(|(id, _)| *id as *mut MemoryScope).collect::<Vec<_>>(), capacity, out, count)
}

extern "C" fn instance_scopes(
    instance: *mut Instance,
    capacity: u32,
    out: *mut *mut MemoryScope,
    count: *mut u32,
) -> Status {
    call("instance_enumerate_memory_scopes", |world| {
        world.instances.get(instance as usize)?;
        scopes_of(world, instance as usize, capacity, out, count)
    })
}

extern "C" fn device_scopes(
    device: *mut Device,
    capacity: u32,
    out: *mut *mut MemoryScope,
    count: *mut u32,
) -> Status {
    call("device_enumerate_memory_scopes", |world| {
        world.devices.get(device as usize)?;
        scopes_of(world, device as usize, capacity, out, count)
    })
}

extern "C" fn scope_info(scope: *mut MemoryScope, out: *mut MemoryScopeInfo) -> Status {
    call("memory_scope_query_info", |world| {
        let kind = world.scopes.get(scope as usize)?.kind;
        fill(out, MemoryScopeInfo { kind, memory_profile_count: PROFILES, ..Default::default() })
    })
}

/// What a scope offers these devices.
fn profile(
    world: &World,
    scope: usize,
    ordinal: u32,
    accesses: &[MemoryDeviceAccess],
) -> Outcome<MemoryProfile> {
    let scope = world.scopes.get(scope)?;
    if ordinal >= PROFILES {
        return Err(STATUS_CODE_OUT_OF_RANGE.into());
    }
    for (index, access) in accesses.iter().enumerate() {
        let id = access.device as usize;
        let device = world.devices.get(id)?;
        let wanted = access.requirements;
        ensure!(
            accesses[..index].iter().all(|other| other.device != access.device),
            "a device is listed twice"
        );
        ensure!(wanted.reserved == 0 && (1..8).contains(&wanted.access), "bad permissions");
        let (related, kind) = match (scope.kind, device.model == Model::Npu) {
            (MEMORY_SCOPE_KIND_SYSTEM, false) => {
                (device.instance == scope.owner, MEMORY_ADDRESS_GPU)
            }
            (MEMORY_SCOPE_KIND_SYSTEM, true) => {
                (device.instance == scope.owner, MEMORY_ADDRESS_XDNA_DMA)
            }
            (MEMORY_SCOPE_KIND_LOCAL, _) => (id == scope.owner, MEMORY_ADDRESS_GPU),
            _ => (id == world.contexts.get(scope.owner)?.device, MEMORY_ADDRESS_XDNA_FIRMWARE),
        };
        ensure!(related, "the device does not belong with this scope");
        let coherent = scope.kind == MEMORY_SCOPE_KIND_SYSTEM && kind == MEMORY_ADDRESS_GPU;
        let offered =
            MEMORY_FLAG_DEVICE_ADDRESS | if coherent { MEMORY_FLAG_HOST_COHERENT } else { 0 };
        if wanted.flags & !offered != 0 || wanted.address_kinds & !(1 << kind) != 0 {
            return Err(STATUS_CODE_UNSUPPORTED.into());
        }
    }
    let local = scope.kind == MEMORY_SCOPE_KIND_LOCAL;
    let flags = if local { MEMORY_FLAG_DEVICE_LOCAL } else { MEMORY_FLAG_HOST_VISIBLE };
    let roles = match ordinal {
        0 => return Err(STATUS_CODE_UNSUPPORTED.into()),
        1 => MEMORY_PROFILE_ROLE_IMPORT,
        _ if local => MEMORY_PROFILE_ROLE_CREATE,
        _ => MEMORY_PROFILE_ROLE_CREATE | MEMORY_PROFILE_ROLE_HOST_MAP,
    };
    let for_npu =
        |access: &MemoryDeviceAccess| access.requirements.address_kinds != 1 << MEMORY_ADDRESS_GPU;
    let allocation = MemoryConstructionCapabilities {
        maximum_byte_length: 16 << 30,
        byte_length_granularity: if scope.kind == MEMORY_SCOPE_KIND_PRIVATE { 4096 } else { 1 },
        minimum_alignment: LINE,
        maximum_alignment: if accesses.iter().any(for_npu) { 4096 } else { 2 << 20 },
        native_byte_length_granularity: 4096,
        ..Default::default()
    };
    Ok(MemoryProfile {
        ordinal,
        roles,
        guaranteed_flags: flags,
        supported_flags: flags,
        allocation,
        ..Default::default()
    })
}

extern "C" fn device_profile(
    scope: *mut MemoryScope,
    ordinal: u32,
    count: u32,
    accesses: *const MemoryDeviceAccess,
    out: *mut MemoryProfile,
    capabilities: *mut MemoryAccessCapabilities,
) -> Status {
    call("memory_scope_query_device_profile", |world| {
        let accesses = array(accesses, count)?;
        get(out)?;
        let profile = profile(world, scope as usize, ordinal, &accesses)?;
        for (index, access) in accesses.iter().enumerate() {
            let MemoryAccessRequirements { access, flags, address_kinds, .. } = access.requirements;
            let granted = MemoryAccessCapabilities {
                supported_access: access,
                supported_flags: flags,
                address_kinds,
                ..Default::default()
            };
            fill(capabilities.wrapping_add(index), granted)?;
        }
        fill(out, profile)
    })
}

extern "C" fn create(
    scope: *mut MemoryScope,
    info: *const MemoryCreateInfo,
    out: *mut *mut Memory,
) -> Status {
    call("memory_create", |world| {
        let info = get(info)?;
        let wanted = array(info.accesses, info.access_count)?;
        let profile = profile(world, scope as usize, info.memory_profile_ordinal, &wanted)
            .map_err(|_| misuse!("the profile does not suit these devices"))?;
        let (limits, len, alignment) =
            (profile.allocation, info.byte_length, info.minimum_alignment);
        ensure!(
            profile.roles & MEMORY_PROFILE_ROLE_CREATE != 0,
            "the profile does not create memory"
        );
        ensure!(
            info.required_flags & !profile.supported_flags == 0,
            "required_flags {:#x} are not the profile's",
            info.required_flags
        );
        ensure!(
            len > 0
                && len <= limits.maximum_byte_length
                && len % limits.byte_length_granularity == 0,
            "wrong size: {len} bytes"
        );
        ensure!(
            alignment == 0 || alignment.is_power_of_two() && alignment <= limits.maximum_alignment,
            "bad alignment"
        );
        ensure!(
            info.registered_host_pointer.is_null()
                && info.reserved == 0
                && info.placement == [0; 2],
            "not modelled"
        );

        let coherent = wanted.iter().all(|access| {
            let is_gpu = access.requirements.address_kinds == 1 << MEMORY_ADDRESS_GPU;
            access.requirements.flags & MEMORY_FLAG_HOST_COHERENT != 0
                || is_gpu && control::flag("stock")
        });
        if wanted.iter().any(|access| access.requirements.flags & MEMORY_FLAG_HOST_COHERENT != 0) {
            control::count("snooped");
        }
        let host = (info.required_flags & MEMORY_FLAG_HOST_VISIBLE != 0).then_some(coherent);
        let accesses = wanted.iter().map(|access| Access {
            device: access.device as usize,
            permissions: access.requirements.access,
            address_kinds: match access.requirements.flags & MEMORY_FLAG_DEVICE_ADDRESS {
                0 => 0,
                _ => access.requirements.address_kinds,
            },
        });
        // The driver's heap aligns commands, though their profile promises only a page.
        let is_commands = world.scopes.get(scope as usize)?.kind == MEMORY_SCOPE_KIND_PRIVATE;
        let least = if is_commands { crate::commands::INSTRUCTION_ALIGNMENT.into() } else { LINE };
        let allocation = Allocation::create(
            len,
            alignment.max(least),
            scope as usize,
            host,
            accesses.collect(),
        )?;
        put(out, world.memories.add(allocation))
    })
}

extern "C" fn query_address(memory: *mut Memory, ordinal: u32, kind: u32, out: *mut u64) -> Status {
    call("memory_query_address", |world| {
        let memory = world.memories.get(memory as usize)?;
        let access = memory.accesses.get(ordinal as usize);
        ensure!(
            kind < 3 && access.is_some_and(|a| a.address_kinds & 1 << kind != 0),
            "access {ordinal} has no address of kind {kind}"
        );
        put(out, memory.addresses(kind).start)
    })
}

extern "C" fn map(
    memory: *mut Memory,
    info: *const MemoryMapInfo,
    out: *mut *mut HostMapping,
) -> Status {
    call("memory_map", |world| {
        let (info, allocation) = (get(info)?, world.memories.get(memory as usize)?);
        let range = info.byte_offset..info.byte_offset.saturating_add(info.byte_length);
        ensure!(allocation.host_visible, "the memory is not host-visible");
        ensure!(!range.is_empty() && range.end <= allocation.len, "wrong size: {range:?}");
        ensure!(
            info.flags == MEMORY_MAP_FLAG_READ | MEMORY_MAP_FLAG_WRITE,
            "only read-write mappings are modelled"
        );
        put(out, world.mappings.add(Mapping { memory: memory as usize, range }))
    })
}

extern "C" fn mapping_info(mapping: *mut HostMapping, out: *mut HostMappingInfo) -> Status {
    call("host_mapping_query_info", |world| {
        let Mapping { memory, range } = world.mappings.get(mapping as usize)?;
        let info = HostMappingInfo {
            flags: MEMORY_MAP_FLAG_READ | MEMORY_MAP_FLAG_WRITE,
            pointer: world
                .memories
                .get(*memory)?
                .host_pointer()
                .wrapping_add(range.start as usize)
                .cast(),
            memory_byte_offset: range.start,
            byte_length: range.end - range.start,
            cache_line_size: LINE as u32,
            ..Default::default()
        };
        fill(out, info)
    })
}

extern "C" fn cache_control(
    mapping: *mut HostMapping,
    operation: u32,
    offset: u64,
    len: u64,
) -> Status {
    call("host_mapping_cache_control", |world| {
        let Mapping { memory, range } = world.mappings.get(mapping as usize)?;
        let flush = operation == HOST_CACHE_OPERATION_FLUSH;
        ensure!(flush || operation == HOST_CACHE_OPERATION_INVALIDATE, "no operation {operation}");
        ensure!(
            offset.saturating_add(len) <= range.end - range.start,
            "wrong size: {len} bytes at {offset}"
        );
        if len == 0 || control::is("ignore", if flush { "flush" } else { "invalidate" }) {
            return Ok(());
        }
        world
            .memories
            .get(*memory)?
            .cache_control(flush, range.start + offset..range.start + offset + len)
    })
}

extern "C" fn unmap(mapping: *mut HostMapping) -> Status {
    call("host_mapping_destroy", |world| world.mappings.remove(mapping as usize).map(drop))
}

extern "C" fn destroy(memory: *mut Memory) -> Status {
    call("memory_destroy", |world| {
        let id = memory as usize;
        let allocation = world.memories.get(id)?;
        world.mappings.none_left(|mapping| mapping.memory == id)?;
        world.queues.none_left(|owner| owner.scratch == id)?;
        let on_gpu =
            world.queues.1.values().any(|owner| crate::aql::uses(&owner.queue, allocation));
        let on_npu = world.npu_queues.1.values().any(|queue| queue.uses(allocation));
        ensure!(!on_gpu && !on_npu, "early free: unfinished work uses this memory");
        world.memories.remove(id)?.free();
        Ok(())
    })
}

/// Says that any two sites reach the same memory and that a queue need do nothing between them.
extern "C" fn pair_info(
    _producer: *const c_void,
    _consumer: *const c_void,
    out: *mut [u32; 30],
) -> Status {
    call("memory_query_pair_info", |_| {
        let mut info = array(out, 1)?[0];
        ensure!(
            info[..2] == [14, size_of_val(&info) as u32],
            "the output has the wrong type or size"
        );
        // The flags, then the kinds of the release and of the acquire.
        (info[4], info[6], info[16]) = (1, 1, 1);
        put(out, info)
    })
}
