//! Allocations, their addresses, and host access with cache control.

use std::any::Any;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};

use super::abi;
use super::api::{Handle, check, enumerate, leak_on_failure};
use super::instance::Device;
use crate::error::{Error, Result};

/// Enough for any element, and for the DMA of an NPU.
const ALIGNMENT: u64 = 256;

/// What an allocation is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// In a GPU's own memory, out of the host's reach.
    Local,
    /// In system memory, where the host needs cache control.
    System,
    /// In system memory that GPUs snoop. With no NPU among its users, the host needs only fences.
    Coherent,
    /// A code object. It is not coherent, since its variables may be the targets of atomics: on
    /// gfx1151 a float atomic max leaves coherent memory as it was.
    Code,
    /// Commands that a GPU's firmware executes. They are coherent, since no fence comes before them.
    Commands,
}

pub struct Memory {
    pub raw: Handle<abi::Memory>,
    mapping: Handle<abi::HostMapping>,
    /// Null if the memory is not mapped.
    host: Handle<u8>,
    pub bytes: u64,
    /// Where its first and its second device see it. Zero if there is no second.
    pub addresses: [u64; 2],
    coherent: bool,
    devices: Vec<Arc<Device>>,
    /// The context that private memory belongs to.
    owner: Option<Arc<dyn Any + Send + Sync>>,
}

/// One allocation's worth of arguments to libamdf.
struct Request<'a> {
    devices: &'a [&'a Arc<Device>],
    /// The kind of address that each device uses, and what else it needs.
    accesses: Vec<(u32, abi::MemoryDeviceAccess)>,
    mapped: bool,
    bytes: u64,
    alignment: u64,
    owner: Option<Arc<dyn Any + Send + Sync>>,
}

fn access(
    device: &Device,
    address: u32,
    execute: bool,
    coherent: bool,
) -> (u32, abi::MemoryDeviceAccess) {
    let requirements = abi::MemoryAccessRequirements {
        access: abi::MEMORY_ACCESS_READ
            | abi::MEMORY_ACCESS_WRITE
            | if execute { abi::MEMORY_ACCESS_EXECUTE } else { 0 },
        flags: abi::MEMORY_FLAG_DEVICE_ADDRESS
            | if coherent { abi::MEMORY_FLAG_HOST_COHERENT } else { 0 },
        address_kinds: 1 << address,
        reserved: 0,
    };
    (address, abi::MemoryDeviceAccess { device: device.raw.0, requirements })
}

impl Memory {
    /// Allocates for one device, or for a GPU and an NPU. `None` means that there is no memory of
    /// this kind.
    pub fn try_new(
        devices: &[&Arc<Device>],
        kind: Kind,
        bytes: u64,
        alignment: u64,
    ) -> Result<Option<Self>> {
        let (first, core) = (devices[0], devices[0].core());
        let accesses = devices.iter().map(|device| match device.is_npu {
            true => access(device, abi::MEMORY_ADDRESS_XDNA_DMA, false, false),
            false => access(
                device,
                abi::MEMORY_ADDRESS_GPU,
                matches!(kind, Kind::Code | Kind::Commands),
                matches!(kind, Kind::Coherent | Kind::Commands),
            ),
        });
        let mapped = kind != Kind::Local;
        // SAFETY: the instance and the device are live, and `enumerate` passes an array of that capacity.
        let scopes = enumerate("enumerating memory scopes", |capacity, array, total| unsafe {
            match mapped {
                true => status!(
                    core,
                    instance_enumerate_memory_scopes(first.instance.raw.0, capacity, array, total)
                ),
                false => status!(
                    core,
                    device_enumerate_memory_scopes(first.raw.0, capacity, array, total)
                ),
            }
        })?;
        let request = Request {
            devices,
            accesses: accesses.collect(),
            mapped,
            bytes,
            alignment,
            owner: None,
        };
        request.allocate(
            &scopes,
            if mapped { abi::MEMORY_SCOPE_KIND_SYSTEM } else { abi::MEMORY_SCOPE_KIND_LOCAL },
        )
    }

    pub fn new(devices: &[&Arc<Device>], kind: Kind, bytes: u64, alignment: u64) -> Result<Self> {
        Self::try_new(devices, kind, bytes, alignment)?.ok_or_else(no_profile)
    }

    /// Allocates NPU command storage from the private `scopes` of the context `owner`.
    pub fn commands(
        device: &Arc<Device>,
        owner: Arc<dyn Any + Send + Sync>,
        scopes: &[*mut abi::MemoryScope],
        bytes: u64,
        alignment: u64,
    ) -> Result<Self> {
        let accesses = vec![access(device, abi::MEMORY_ADDRESS_XDNA_FIRMWARE, true, false)];
        let request = Request {
            devices: &[device],
            accesses,
            mapped: true,
            bytes,
            alignment,
            owner: Some(owner),
        };
        request.allocate(scopes, abi::MEMORY_SCOPE_KIND_PRIVATE)?.ok_or_else(no_profile)
    }

    /// Where its first device sees it.
    #[inline]
    pub fn address(&self) -> u64 {
        self.addresses[0]
    }

    pub fn is_mapped(&self) -> bool {
        !self.host.0.is_null()
    }

    /// Where the host sees a range of it.
    #[inline]
    pub fn host(&self, offset: u64, len: u64) -> *mut u8 {
        assert!(self.is_mapped() && offset <= self.bytes && len <= self.bytes - offset);
        self.host.0.wrapping_add(offset as usize)
    }

    /// Lets `change` write a range, and publishes the result.
    ///
    /// Cache control works on whole lines. Without the invalidation, flushing a partly written
    /// line would put the host's stale copy of the rest over what a device wrote there.
    ///
    /// # Safety
    /// Nothing else uses the range meanwhile, and no device writes the lines that it touches.
    pub unsafe fn modify<T>(
        &self,
        offset: u64,
        len: u64,
        change: impl FnOnce(&mut [u8]) -> T,
    ) -> Result<T> {
        let start = self.host(offset, len);
        self.cache_control(abi::HOST_CACHE_OPERATION_INVALIDATE, offset, len)?;
        // SAFETY: the range is mapped, and the caller has it alone.
        let result = change(unsafe { std::slice::from_raw_parts_mut(start, len as usize) });
        self.cache_control(abi::HOST_CACHE_OPERATION_FLUSH, offset, len)?;
        Ok(result)
    }

    /// What finished work left in a range.
    ///
    /// # Safety
    /// Nothing writes the range while the slice lives.
    pub unsafe fn contents(&self, offset: u64, len: u64) -> Result<&[u8]> {
        let start = self.host(offset, len);
        self.cache_control(abi::HOST_CACHE_OPERATION_INVALIDATE, offset, len)?;
        // SAFETY: the range is mapped, and the caller keeps it still.
        Ok(unsafe { std::slice::from_raw_parts(start, len as usize) })
    }

    fn cache_control(&self, operation: u32, offset: u64, len: u64) -> Result<()> {
        if self.coherent {
            fence(Ordering::SeqCst);
            return Ok(());
        }
        // SAFETY: the mapping is live, and `host` has checked the range.
        unsafe {
            call!(
                self.devices[0].core(),
                host_mapping_cache_control(self.mapping.0, operation, offset, len)
            )
        }
    }
}

fn no_profile() -> Error {
    Error::Driver {
        call: "memory_scope_query_device_profile",
        status: "no profile that the host can map".into(),
    }
}

impl Request<'_> {
    fn allocate(self, scopes: &[*mut abi::MemoryScope], kind: u32) -> Result<Option<Memory>> {
        let core = self.devices[0].core();
        let accesses: Vec<_> = self.accesses.iter().map(|(_, access)| *access).collect();
        let (roles, flags) = match self.mapped {
            true => (
                abi::MEMORY_PROFILE_ROLE_CREATE | abi::MEMORY_PROFILE_ROLE_HOST_MAP,
                abi::MEMORY_FLAG_HOST_VISIBLE,
            ),
            false => (abi::MEMORY_PROFILE_ROLE_CREATE, abi::MEMORY_FLAG_DEVICE_LOCAL),
        };
        for &scope in scopes {
            // SAFETY: a scope lives as long as the instance, device or context that listed it.
            let info = unsafe { output!(core, memory_scope_query_info(scope))? };
            for ordinal in (0..info.memory_profile_count).filter(|_| info.kind == kind) {
                let mut profile = abi::MemoryProfile::default();
                let mut granted = [abi::MemoryAccessCapabilities::default(); 2];
                let count = accesses.len() as u32;
                // SAFETY: there are at most two accesses, to live devices, and an output for each.
                let status = unsafe {
                    status!(
                        core,
                        memory_scope_query_device_profile(
                            scope,
                            ordinal,
                            count,
                            accesses.as_ptr(),
                            &mut profile,
                            granted.as_mut_ptr()
                        )
                    )
                };
                if status == abi::STATUS_CODE_UNSUPPORTED {
                    continue;
                }
                check("memory_scope_query_device_profile", status)?;
                if profile.roles & roles != roles || profile.supported_flags & flags != flags {
                    continue;
                }
                let limits = profile.allocation;
                let info = abi::MemoryCreateInfo {
                    memory_profile_ordinal: ordinal,
                    access_count: count,
                    accesses: accesses.as_ptr(),
                    required_flags: flags,
                    byte_length: (self
                        .bytes
                        .checked_next_multiple_of(limits.byte_length_granularity.max(1)))
                    .filter(|bytes| *bytes <= limits.maximum_byte_length)
                    .ok_or(Error::OutOfMemory { call: "memory_create" })?,
                    // Past the profile's maximum, the address is checked instead.
                    minimum_alignment: self
                        .alignment
                        .max(ALIGNMENT)
                        .min(limits.maximum_alignment)
                        .max(limits.minimum_alignment),
                    ..Default::default()
                };
                // SAFETY: the request follows the profile, and `accesses` outlives the call.
                let raw = unsafe { output!(core, memory_create(scope, &info))? };
                return self.finish(raw).map(Some);
            }
        }
        Ok(None)
    }

    /// Takes ownership of new memory, then finds its addresses and maps it.
    fn finish(self, raw: *mut abi::Memory) -> Result<Memory> {
        let (core, bytes) = (self.devices[0].core(), self.bytes);
        let mut memory = Memory {
            raw: Handle(raw),
            mapping: Handle(ptr::null_mut()),
            host: Handle(ptr::null_mut()),
            bytes,
            addresses: [0; 2],
            coherent: self
                .accesses
                .iter()
                .all(|(_, access)| access.requirements.flags & abi::MEMORY_FLAG_HOST_COHERENT != 0),
            devices: self.devices.iter().map(|&device| device.clone()).collect(),
            owner: self.owner,
        };
        for (ordinal, (kind, _)) in self.accesses.iter().enumerate() {
            // SAFETY: the memory was made with this access.
            let address: u64 =
                unsafe { output!(core, memory_query_address(raw, ordinal as u32, *kind))? };
            if !address.is_multiple_of(self.alignment.max(4)) {
                return Err(Error::Driver {
                    call: "memory_create",
                    status: format!("the misaligned address {address:#x}"),
                });
            }
            memory.addresses[ordinal] = address;
        }
        if self.mapped {
            let flags = abi::MEMORY_MAP_FLAG_READ | abi::MEMORY_MAP_FLAG_WRITE;
            let info = abi::MemoryMapInfo { byte_length: bytes, flags, ..Default::default() };
            // SAFETY: the memory is host-visible and at least this long.
            memory.mapping = Handle(unsafe { output!(core, memory_map(raw, &info))? });
            // SAFETY: the mapping is live.
            let info = unsafe { output!(core, host_mapping_query_info(memory.mapping.0))? };
            if info.pointer.is_null() || info.byte_length < bytes {
                return Err(Error::Driver {
                    call: "memory_map",
                    status: "a mapping that is too short".into(),
                });
            }
            memory.host = Handle(info.pointer.cast());
            // Clearing the pages may have left dirty lines, which would later fall on a device's results.
            memory.cache_control(abi::HOST_CACHE_OPERATION_FLUSH, 0, bytes)?;
        }
        Ok(memory)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        let core = self.devices[0].core();
        // SAFETY: whoever queues work on memory holds it until that work has finished.
        let status = unsafe {
            match if self.mapping.0.is_null() {
                0
            } else {
                status!(core, host_mapping_destroy(self.mapping.0))
            } {
                0 => status!(core, memory_destroy(self.raw.0)),
                status => status,
            }
        };
        leak_on_failure(status, &self.devices);
        leak_on_failure(status, &self.owner);
    }
}
