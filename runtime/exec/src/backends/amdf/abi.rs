//! libamdf's ABI, version 10: every number and layout that depends on the version.
//!
//! The names are the C names less their `amdf_` and `_t`. The file stands alone, because the
//! layout test and the simulator compile it too.

use std::ffi::{CStr, c_char, c_void};

use crate::c_types::{handles, plain};

pub const ENTRY_POINT: &CStr = c"amdf_query_api";
pub const ABI_VERSION: u32 = 10;
pub const EXTENSION_XDNA: u32 = 1;
pub const EXTENSION_GPU: u32 = 2;
pub const GPU_EXTENSION_VERSION_2: u32 = 2;
pub const XDNA_EXTENSION_VERSION_2: u32 = 2;

/// Zero is success. The high half is the domain and the low half the code.
pub type Status = u64;
pub const STATUS_DOMAIN_API: u32 = 0;
pub const STATUS_DOMAIN_FIRMWARE: u32 = 2;
pub const STATUS_DOMAIN_ERRNO: u32 = 3;
pub const STATUS_CODE_INVALID_ARGUMENT: Status = 1;
pub const STATUS_CODE_OUT_OF_RANGE: Status = 2;
pub const STATUS_CODE_UNSUPPORTED: Status = 3;
pub const STATUS_CODE_NOT_FOUND: Status = 4;
pub const STATUS_CODE_RESOURCE_EXHAUSTED: Status = 5;
pub const STATUS_CODE_BUSY: Status = 6;
pub const STATUS_CODE_DEADLINE_EXCEEDED: Status = 7;
pub const STATUS_CODE_PERMISSION_DENIED: Status = 8;
pub const STATUS_CODE_DEVICE_LOST: Status = 9;
pub const STATUS_CODE_VERSION_MISMATCH: Status = 10;
pub const STATUS_CODE_BUFFER_TOO_SMALL: Status = 11;
pub const STATUS_CODE_FAILED_PRECONDITION: Status = 12;
pub const STATUS_CODE_INTERNAL: Status = 13;

pub const NATIVE_LIFETIME_PROCESS: u32 = 0;
pub const NATIVE_LIFETIME_INSTANCE: u32 = 1;
pub const ENGINE_KIND_GPU: u32 = 1;
pub const ENGINE_KIND_XDNA: u32 = 2;
pub const ENDPOINT_TYPE_FLAG_SOFTWARE_DEVICE: u32 = 8;

pub const MEMORY_SCOPE_KIND_SYSTEM: u32 = 0;
pub const MEMORY_SCOPE_KIND_LOCAL: u32 = 1;
pub const MEMORY_SCOPE_KIND_PRIVATE: u32 = 2;
pub const MEMORY_FLAG_HOST_VISIBLE: u64 = 1;
pub const MEMORY_FLAG_DEVICE_LOCAL: u64 = 2;
pub const MEMORY_FLAG_HOST_COHERENT: u64 = 16;
pub const MEMORY_FLAG_DEVICE_ADDRESS: u64 = 32;
pub const MEMORY_ACCESS_READ: u32 = 1;
pub const MEMORY_ACCESS_WRITE: u32 = 2;
pub const MEMORY_ACCESS_EXECUTE: u32 = 4;
pub const MEMORY_ADDRESS_GPU: u32 = 0;
pub const MEMORY_ADDRESS_XDNA_DMA: u32 = 1;
pub const MEMORY_ADDRESS_XDNA_FIRMWARE: u32 = 2;
pub const MEMORY_MAP_FLAG_READ: u32 = 1;
pub const MEMORY_MAP_FLAG_WRITE: u32 = 2;
pub const MEMORY_PROFILE_ROLE_CREATE: u64 = 1;
pub const MEMORY_PROFILE_ROLE_HOST_MAP: u64 = 16;
pub const HOST_CACHE_OPERATION_FLUSH: u32 = 1;
pub const HOST_CACHE_OPERATION_INVALIDATE: u32 = 2;
pub const CACHE_OPERATIONS_RELEASE_TO_SYSTEM: u64 = 2;
pub const CACHE_OPERATIONS_ACQUIRE_FROM_SYSTEM: u64 = 4;

pub const QUEUE_COMMAND_TYPE_GPU_AQL: u32 = 3;
pub const QUEUE_COMMAND_TYPE_XDNA: u32 = 4;
pub const QUEUE_PUBLICATION_MODE_USER: u32 = 1;
pub const QUEUE_PUBLICATION_MODE_KERNEL: u32 = 2;
pub const QUEUE_PRODUCER_MODE_SINGLE: u32 = 1;
pub const QUEUE_PRIORITY_NORMAL: u32 = 2;
pub const QUEUE_STATE_ACTIVE: u32 = 1;
pub const USER_QUEUE_CAPABILITY_HOST_PRODUCER: u64 = 1;
pub const GPU_AQL_QUEUE_FORMAT_VERSION_1: u32 = 1;
pub const GPU_AQL_FORMAT_FEATURE_DISPATCH_TIMESTAMPS: u64 = 32;
pub const GPU_USER_QUEUE_FLAG_DISPATCH_TIMESTAMPS: u32 = 1;
pub const XDNA_PHYSICAL_COLUMN_ORIGIN_ANY: u32 = u32::MAX;
pub const XDNA_SCHEDULING_MODE_TIME_SLICED: u32 = 4;

/// An argument structure, which opens with its type, its size and an extension chain.
///
/// `Default` fills in the first two and zeroes the rest.
pub trait Tagged: Default {
    const TYPE: u32;
}

macro_rules! tagged {
    ($($name:ident = $tag:literal { $($field:ident: $type:ty),* $(,)? })*) => {$(
        #[repr(C)]
        #[derive(Clone, Copy)]
        pub struct $name {
            pub type_: u32,
            pub structure_size: u32,
            pub next: *mut c_void,
            $(pub $field: $type),*
        }

        impl Tagged for $name {
            const TYPE: u32 = $tag;
        }

        impl Default for $name {
            fn default() -> Self {
                Self {
                    type_: Self::TYPE,
                    structure_size: size_of::<Self>() as u32,
                    // SAFETY: the fields are integers and raw pointers.
                    ..unsafe { std::mem::zeroed() }
                }
            }
        }
    )*};
}

handles! {
    Instance Endpoint Device MemoryScope Memory HostMapping
    UserQueue UserQueueMapping KernelQueue XdnaContext
}

// Nested structures that hrx never looks into are held as words of the same size and alignment.
plain! {
    EndpointId { words: [u64; 2] }
    PciInfo {
        vendor_id: u32, device_id: u32, subsystem_vendor_id: u32, subsystem_device_id: u32,
        revision_id: u32,
    }
    EndpointSummary { id: EndpointId, engine_kind: u32, type_flags: u32, name: [c_char; 128] }
    MemoryAccessRequirements { access: u32, reserved: u32, flags: u64, address_kinds: u64 }
    MemoryDeviceAccess { device: *mut Device, requirements: MemoryAccessRequirements }
    MemoryConstructionCapabilities {
        maximum_byte_length: u64, byte_length_granularity: u64,
        registered_host_pointer_alignment: u64, registered_host_cacheability: u32,
        placement_kinds: u32, minimum_alignment: u64, maximum_alignment: u64,
        native_byte_length_granularity: u64, native_byte_length_prefix: u64,
    }
    ObservationClockInfo { frequency_hz: u64, counter_bit_count: u32, reserved: u32 }
    GpuQueueScratch {
        memory: *mut Memory, access_ordinal: u32, reserved: u32, byte_offset: u64,
        byte_length: u64, maximum_private_segment_byte_length: u32, maximum_wave_count: u32,
    }
    XdnaKernelCommand {
        memory: *mut Memory, access_ordinal: u32, reserved: u32, byte_offset: u64,
        byte_length: u64,
    }

    // These have no name in C.
    GfxIp { major: u32, minor: u32, stepping: u32 }
    GpuCompute {
        wavefront_size: u32, compute_unit_count: u32, maximum_wave_count_per_compute_unit: u32,
        maximum_scratch_wave_count_per_compute_unit: u32, local_data_share_byte_length: u64,
    }
    GpuTopology { xcc_count: u32, shader_engine_count_per_xcc: u32 }
    XdnaArray { column_origin: u32, column_count: u32, row_count: u32, column_stride: u64 }
    XdnaContextLimits {
        scheduling_modes: u32, minimum_column_count: u32, maximum_column_count: u32,
        column_count_granularity: u32,
    }
    XdnaInstructionLimits {
        maximum_byte_length: u64, address_alignment: u32, byte_length_granularity: u32,
        format: [u32; 2],
    }
}

tagged! {
    InstanceCreateInfo = 1 { native_lifetime: u32, reserved: u32, host_allocator: [u64; 4] }
    EndpointInfo = 2 {
        id: EndpointId, engine_kind: u32, type_flags: u32, pci: PciInfo, name: [c_char; 128],
        queue_family_count: u32, native_identity: [u64; 3],
    }
    QueueFamilyInfo = 3 {
        ordinal: u32, command_type: u32, publication_modes: u32, format_version: u32,
        format_features: u64, roles: u64, cache_operations: u64, cache_transition_kinds: u32,
        reserved: u32, atomic_capabilities: [u64; 5], user_queue_capabilities: u64,
        kernel_queue_capabilities: u64, producer_modes: u32, priority_capabilities: u32,
        metadata: [u32; 4], minimum_ring_byte_length: u64, maximum_ring_byte_length: u64,
        ring_byte_length_alignment: u64,
    }
    MemoryCreateInfo = 4 {
        memory_profile_ordinal: u32, access_count: u32, required_flags: u64, byte_length: u64,
        minimum_alignment: u64, registered_host_pointer: *mut c_void,
        accesses: *const MemoryDeviceAccess, registered_host_cacheability: u32, reserved: u32,
        placement: [u32; 2],
    }
    MemoryMapInfo = 6 { byte_offset: u64, byte_length: u64, flags: u32 }
    HostMappingInfo = 7 {
        flags: u32, cacheability: u32, pointer: *mut c_void, memory_byte_offset: u64,
        byte_length: u64, byte_offset_granularity: u64, byte_length_granularity: u64,
        cache_line_size: u32, reserved: u32, flush: [u64; 5], invalidate: [u64; 5],
    }
    MemoryProfile = 10 {
        ordinal: u32, memory_class: u32, roles: u64, guaranteed_flags: u64, supported_flags: u64,
        allocation: MemoryConstructionCapabilities, registration: MemoryConstructionCapabilities,
        import: MemoryConstructionCapabilities, host_mapping: [u64; 4],
        external_memory_support_count: u32, reserved: u32, external_memory_support: [u64; 30],
    }
    UserQueueMappingInfo = 16 {
        producer_device_id: [u64; 2], queue_id: [u64; 2], queue_reset_epoch: u64,
        producer_reset_epoch: u64, command_type: u32, format_version: u32, format_features: u64,
        ring_address: u64, ring_byte_length: u64, read_index_address: u64,
        write_index_address: u64, doorbell_address: u64, index_bits: u32, doorbell_bits: u32,
        metadata: [u32; 4], metadata_ring_address: u64, metadata_ring_byte_length: u64,
    }
    UserQueueStatus = 17 {
        state: u32, reserved: u32, reset_epoch: u64, producer_index: u64, consumed_index: u64,
        terminal_status: Status,
    }
    MemoryScopeInfo = 19 { kind: u32, memory_profile_count: u32, physical_endpoint_id: EndpointId }
    MemoryAccessCapabilities = 20 {
        guaranteed_access: u32, supported_access: u32, guaranteed_flags: u64, supported_flags: u64,
        atomic_operations_32: u64, atomic_operations_64: u64, device_address: [u64; 4],
        address_kinds: u64,
    }

    GpuEndpointInfo = 0x2_0001 {
        gfx_ip: GfxIp, asic_revision: u32, compute: GpuCompute, topology: GpuTopology,
    }
    GpuDeviceCreateInfo = 0x2_0002 { reserved: u64 }
    GpuUserQueueCreateInfo = 0x2_0007 {
        queue_family_ordinal: u32, priority: u32, producer_mode: u32, flags: u32,
        required_capabilities: u64, ring_byte_length: u64, scratch: GpuQueueScratch,
    }

    XdnaEndpointInfo = 0x1_0001 { architecture: u32, target_id: [c_char; 64] }
    XdnaDeviceCreateInfo = 0x1_0002 {}
    XdnaDeviceInfo = 0x1_0003 {
        id: [u64; 2], reset_epoch: u64, placement_modes: u32, array: XdnaArray,
        context: XdnaContextLimits, instruction: XdnaInstructionLimits,
    }
    XdnaKernelQueueCreateInfo = 0x1_0008 {
        queue_family_ordinal: u32, maximum_pending_submission_count: u32,
    }
    XdnaKernelQueueSubmissionInfo = 0x1_0009 {
        command_count: u32, reserved: u32, commands: *const XdnaKernelCommand,
    }
    XdnaContextCreateInfo = 0x1_000a {
        logical_column_count: u32, physical_column_origin: u32, acceptable_scheduling_modes: u32,
    }
}

pub type QueryApi = unsafe extern "C" fn(u32, u32, *mut *const Api) -> Status;

/// An entry that hrx never calls.
pub type Unused = Option<unsafe extern "C" fn()>;

macro_rules! entry {
    () => { Unused };
    (($($argument:ty),*)) => { Option<unsafe extern "C" fn($($argument),*) -> Status> };
}

macro_rules! tables {
    ($($name:ident $version:ident { $($field:ident $(($($argument:ty),*))?),* $(,)? })*) => {$(
        plain! {
            $name { structure_size: u32, $version: u32, $($field: entry!($(($($argument),*))?)),* }
        }

        impl $name {
            /// The first entry that hrx calls and the library leaves null.
            pub fn missing(&self) -> Option<&'static str> {
                $(if !stringify!($($($argument)*)?).is_empty() && self.$field.is_none() {
                    return Some(stringify!($field));
                })*
                None
            }
        }
    )*};
}

tables! {
    Api abi_version {
        instance_create(*const InstanceCreateInfo, *mut *mut Instance),
        instance_destroy(*mut Instance),
        endpoint_enumerate(*mut Instance, u32, *mut EndpointSummary, *mut u32),
        endpoint_open(*mut Instance, *const EndpointId, *mut *mut Endpoint),
        endpoint_query_info(*mut Endpoint, *mut EndpointInfo),
        endpoint_close(*mut Endpoint),
        query_extension(u32, u32, u32, *mut *const c_void),
        endpoint_query_queue_family_info(*mut Endpoint, u32, *mut QueueFamilyInfo),
        device_destroy(*mut Device),
        instance_enumerate_memory_scopes(*mut Instance, u32, *mut *mut MemoryScope, *mut u32),
        device_enumerate_memory_scopes(*mut Device, u32, *mut *mut MemoryScope, *mut u32),
        memory_scope_query_info(*mut MemoryScope, *mut MemoryScopeInfo),
        memory_scope_query_device_profile(
            *mut MemoryScope, u32, u32, *const MemoryDeviceAccess, *mut MemoryProfile,
            *mut MemoryAccessCapabilities
        ),
        memory_create(*mut MemoryScope, *const MemoryCreateInfo, *mut *mut Memory),
        memory_import, memory_query_info, memory_query_access_info, memory_export,
        external_memory_release, memory_query_pair_info,
        memory_map(*mut Memory, *const MemoryMapInfo, *mut *mut HostMapping),
        host_mapping_query_info(*mut HostMapping, *mut HostMappingInfo),
        host_mapping_cache_control(*mut HostMapping, u32, u64, u64),
        host_mapping_destroy(*mut HostMapping),
        memory_destroy(*mut Memory),
        kernel_queue_query_info, kernel_queue_query_status,
        kernel_queue_wait(*mut KernelQueue, u64, u64, u64),
        kernel_queue_destroy(*mut KernelQueue),
        user_queue_query_info,
        user_queue_map(*mut UserQueue, *mut Device, *mut *mut UserQueueMapping),
        user_queue_mapping_query_info(*mut UserQueueMapping, *mut UserQueueMappingInfo),
        user_queue_mapping_destroy(*mut UserQueueMapping),
        user_queue_query_status(*mut UserQueue, *mut UserQueueStatus),
        user_queue_wait_consumed(*mut UserQueue, u64, u64, u64),
        user_queue_destroy(*mut UserQueue),
        memory_query_address(*mut Memory, u32, u32, *mut u64),
        memory_scope_query_pair_info, kernel_queue_refresh_status,
        kernel_queue_request_notification, device_query_memory_reservation_capabilities,
        instance_query_host_memory_reservation_capabilities, memory_reservation_create,
        memory_reservation_map, memory_reservation_query_access_info, memory_reservation_update,
        memory_reservation_detach, memory_reservation_destroy, kernel_queue_update_memory,
    }
    GpuApi extension_version {
        endpoint_query_info(*mut Endpoint, *mut GpuEndpointInfo),
        device_create(*mut Endpoint, *const GpuDeviceCreateInfo, *mut *mut Device),
        device_query_info, kernel_queue_create, kernel_queue_submit,
        user_queue_create(*mut Device, *const GpuUserQueueCreateInfo, *mut *mut UserQueue),
        device_query_queue_clock_info(*mut Device, u32, *mut ObservationClockInfo),
        device_query_clock_sample,
    }
    XdnaApi extension_version {
        endpoint_query_info(*mut Endpoint, *mut XdnaEndpointInfo),
        device_create(*mut Endpoint, *const XdnaDeviceCreateInfo, *mut *mut Device),
        device_query_info(*mut Device, *mut XdnaDeviceInfo),
        kernel_queue_create(
            *mut XdnaContext, *const XdnaKernelQueueCreateInfo, *mut *mut KernelQueue
        ),
        kernel_queue_submit(*mut KernelQueue, *const XdnaKernelQueueSubmissionInfo, *mut u64),
        context_create(*mut Device, *const XdnaContextCreateInfo, *mut *mut XdnaContext),
        context_query_info, context_query_placement_info,
        context_enumerate_memory_scopes(*mut XdnaContext, u32, *mut *mut MemoryScope, *mut u32),
        context_destroy(*mut XdnaContext),
        device_query_firmware_trace_info, device_configure_firmware_trace,
        device_read_firmware_trace, context_query_result_buffer_info,
        context_attach_result_buffer, context_collect_result_buffer,
        context_detach_result_buffer, device_query_timer_clock_info,
    }
}
