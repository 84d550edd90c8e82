//! A test's hold on a loaded copy of the simulator, and a bare client of its ABI.
//!
//! The bare client checks nothing and frees nothing, so that tests can misuse the simulator, and
//! so that the benchmark can write packets with no runtime in the way.

use std::ffi::{CStr, CString, c_char};
use std::path::Path;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

use libloading::Library;

use crate::abi::*;

/// The copy of the simulator at one path. Each copy has its own settings and objects.
pub struct Simulator(&'static Library);

impl Simulator {
    /// Loads it, or finds it loaded.
    pub fn at(path: &Path) -> Self {
        // SAFETY: the simulator has no initialisers, and is never unloaded.
        Self(Box::leak(Box::new(unsafe { Library::new(path) }.unwrap())))
    }

    /// Changes [settings](crate::control).
    pub fn set(&self, words: &str) {
        // SAFETY: that is its signature.
        let set = unsafe { self.0.get::<extern "C" fn(*const c_char)>("amdf_sim_set") }.unwrap();
        set(CString::new(words).unwrap().as_ptr());
    }

    /// Reads a [counter](crate::control::amdf_sim_count).
    pub fn count(&self, name: &str) -> u64 {
        // SAFETY: that is its signature.
        let count = unsafe { self.0.get::<extern "C" fn(*const c_char) -> u64>("amdf_sim_count") };
        count.unwrap()(CString::new(name).unwrap().as_ptr())
    }

    /// Takes the misuse recorded so far.
    pub fn misuse(&self) -> String {
        // SAFETY: that is its signature, and it returns a C string that is never freed.
        unsafe {
            let take = self.0.get::<extern "C" fn() -> *const c_char>("amdf_sim_misuse").unwrap();
            CStr::from_ptr(take()).to_string_lossy().into_owned()
        }
    }

    /// Opens the first endpoint, which is a gfx1151.
    pub fn bare(&self) -> Bare {
        let (mut core, mut gpu) = (std::ptr::null(), std::ptr::null());
        let (mut instance, mut endpoint, mut device) = (null_mut(), null_mut(), null_mut());
        let (mut scope, mut count, mut first) = (null_mut(), 0, EndpointSummary::default());
        // SAFETY: this is the ABI's order of calls, with a place for each output.
        unsafe {
            ok(self.0.get::<QueryApi>(ENTRY_POINT).unwrap()(ABI_VERSION, ABI_VERSION, &mut core));
            let core = *core;
            ok(core.query_extension.unwrap()(EXTENSION_GPU, 2, 2, &mut gpu));
            let gpu = *gpu.cast::<GpuApi>();
            let info = InstanceCreateInfo { native_lifetime: 1, ..Default::default() };
            ok(core.instance_create.unwrap()(&info, &mut instance));
            core.endpoint_enumerate.unwrap()(instance, 1, &mut first, &mut count);
            ok(core.endpoint_open.unwrap()(instance, &first.id, &mut endpoint));
            ok(gpu.device_create.unwrap()(endpoint, &Default::default(), &mut device));
            ok(core.instance_enumerate_memory_scopes.unwrap()(instance, 1, &mut scope, &mut count));
            Bare { core, gpu, endpoint, device, scope }
        }
    }
}

#[track_caller]
fn ok(status: Status) {
    assert_eq!(status, 0);
}

/// An open GPU.
#[allow(missing_docs)]
pub struct Bare {
    pub core: Api,
    gpu: GpuApi,
    pub endpoint: *mut Endpoint,
    pub device: *mut Device,
    scope: *mut MemoryScope,
}

/// A mapped page.
#[allow(missing_docs)]
pub struct Page {
    pub memory: *mut Memory,
    pub mapping: *mut HostMapping,
    pub host: *mut u64,
    pub address: u64,
}

/// An AQL queue.
#[allow(missing_docs)]
pub struct Ring {
    pub queue: *mut UserQueue,
    pub mapping: *mut UserQueueMapping,
    info: UserQueueMappingInfo,
    written: u64,
}

impl Bare {
    /// Allocates a page, with these flags for the GPU's access besides its address.
    pub fn page(&self, flags: u64) -> Page {
        let flags = flags | MEMORY_FLAG_DEVICE_ADDRESS;
        let requirements =
            MemoryAccessRequirements { access: 7, reserved: 0, flags, address_kinds: 1 };
        let create = MemoryCreateInfo {
            memory_profile_ordinal: 2,
            access_count: 1,
            accesses: &MemoryDeviceAccess { device: self.device, requirements },
            required_flags: MEMORY_FLAG_HOST_VISIBLE,
            byte_length: 4096,
            ..Default::default()
        };
        let map = MemoryMapInfo { byte_length: 4096, flags: 3, ..Default::default() };
        let (mut memory, mut mapping, mut address) = (null_mut(), null_mut(), 0);
        let mut info = HostMappingInfo::default();
        // SAFETY: as in `bare`.
        unsafe {
            ok(self.core.memory_create.unwrap()(self.scope, &create, &mut memory));
            ok(self.core.memory_query_address.unwrap()(
                memory,
                0,
                MEMORY_ADDRESS_GPU,
                &mut address,
            ));
            ok(self.core.memory_map.unwrap()(memory, &map, &mut mapping));
            ok(self.core.host_mapping_query_info.unwrap()(mapping, &mut info));
        }
        Page { memory, mapping, host: info.pointer.cast(), address }
    }

    /// Makes a queue.
    pub fn ring(&self) -> Ring {
        let create = GpuUserQueueCreateInfo {
            queue_family_ordinal: 2,
            priority: QUEUE_PRIORITY_NORMAL,
            producer_mode: QUEUE_PRODUCER_MODE_SINGLE,
            required_capabilities: USER_QUEUE_CAPABILITY_HOST_PRODUCER,
            ring_byte_length: 64 << 10,
            ..Default::default()
        };
        let (mut queue, mut mapping, mut info) = (null_mut(), null_mut(), Default::default());
        // SAFETY: as in `bare`.
        unsafe {
            ok(self.gpu.user_queue_create.unwrap()(self.device, &create, &mut queue));
            ok(self.core.user_queue_map.unwrap()(queue, null_mut(), &mut mapping));
            ok(self.core.user_queue_mapping_query_info.unwrap()(mapping, &mut info));
        }
        Ring { queue, mapping, info, written: 0 }
    }
}

impl Ring {
    fn register(&self, address: u64) -> &AtomicU64 {
        // SAFETY: the address is one of the live queue's registers.
        unsafe { AtomicU64::from_ptr(address as *mut u64) }
    }

    /// Writes packets, for which there must be room, and returns the index of the last.
    #[inline]
    pub fn write(&mut self, packets: &[[u32; 16]]) -> u64 {
        let (first, mask) = (self.written, self.info.ring_byte_length / 64 - 1);
        self.written += packets.len() as u64;
        self.register(self.info.write_index_address).store(self.written, Release);
        for (index, packet) in (first..).zip(packets) {
            let slot = (self.info.ring_address + (index & mask) * 64) as *mut u32;
            // SAFETY: the slot is in the ring.
            unsafe {
                slot.add(1).copy_from_nonoverlapping(packet[1..].as_ptr(), 15);
                AtomicU32::from_ptr(slot).store(packet[0], Release);
            }
        }
        self.written - 1
    }

    /// Rings the doorbell.
    #[inline]
    pub fn ring(&self, index: u64) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 processor has SSE.
        unsafe {
            std::arch::x86_64::_mm_sfence()
        };
        self.register(self.info.doorbell_address).store(index, Release);
    }

    /// Whether every packet has left the ring.
    pub fn is_consumed(&self) -> bool {
        self.register(self.info.read_index_address).load(Acquire) == self.written
    }
}
