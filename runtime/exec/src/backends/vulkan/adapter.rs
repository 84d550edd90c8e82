//! The physical devices, and what each can do.

use std::collections::BTreeSet;
use std::ffi::CStr;

use ash::vk;

use super::Checked;
use super::features::{self, Features};
use super::matrix;
use super::subgroup::SubgroupControl;
use crate::code::spirv::TARGETS;
use crate::error::Result;
use crate::types::info::{DeviceInfo, DeviceKind, Limits};

/// The newest minor version of Vulkan that the instance asks for.
const NEWEST: u32 = 3;

#[derive(Clone)]
pub(super) struct Adapter {
    pub physical: vk::PhysicalDevice,
    pub info: DeviceInfo,
    /// RADV's null device, which compiles and has no memory or queue to run with.
    pub is_null: bool,
    pub minor: u32,
    pub limits: vk::PhysicalDeviceLimits,
    pub max_push_descriptors: u32,
    pub subgroups: SubgroupControl,
    pub memory: vk::PhysicalDeviceMemoryProperties,
    pub family: u32,
    pub queues: vk::QueueFamilyProperties,
    extensions: Vec<vk::ExtensionProperties>,
    rank: usize,
}

/// Every device: discrete GPUs first and CPU drivers last, otherwise in the loader's order.
pub(super) fn all(entry: &ash::Entry, instance: &ash::Instance) -> Result<Vec<Adapter>> {
    // SAFETY: the instance is alive.
    let physical = match unsafe { instance.enumerate_physical_devices() } {
        // The loader's answer when drivers are installed and none finds its hardware.
        Err(vk::Result::ERROR_INITIALIZATION_FAILED) => Vec::new(),
        other => other.called("vkEnumeratePhysicalDevices")?,
    };
    let mut adapters = physical
        .into_iter()
        .map(|physical| Adapter::query(entry, instance, physical))
        .collect::<Result<Vec<_>>>()?;
    adapters.sort_by_key(|adapter| adapter.rank);
    for (index, adapter) in adapters.iter_mut().enumerate() {
        adapter.info.index = index;
    }
    Ok(adapters)
}

pub(super) fn text<E>(name: Result<&CStr, E>) -> String {
    name.map(|name| name.to_string_lossy().into_owned()).unwrap_or_default()
}

fn names(extensions: &[vk::ExtensionProperties]) -> Vec<&CStr> {
    extensions.iter().filter_map(|extension| extension.extension_name_as_c_str().ok()).collect()
}

impl Adapter {
    fn query(
        entry: &ash::Entry,
        instance: &ash::Instance,
        physical: vk::PhysicalDevice,
    ) -> Result<Self> {
        // SAFETY: the device is this instance's.
        let (properties, memory, families, extensions) = unsafe {
            (
                instance.get_physical_device_properties(physical),
                instance.get_physical_device_memory_properties(physical),
                instance.get_physical_device_queue_family_properties(physical),
                instance
                    .enumerate_device_extension_properties(physical)
                    .called("vkEnumerateDeviceExtensionProperties")?,
            )
        };
        let minor = vk::api_version_minor(properties.api_version).min(NEWEST);
        let compute = super::policy::compute_family(&families);
        let unusable = if minor < 2 {
            Some(format!("it has Vulkan 1.{minor}, and 1.2 is needed"))
        } else if !names(&extensions).contains(&ash::khr::push_descriptor::NAME) {
            Some("it lacks VK_KHR_push_descriptor".into())
        } else {
            compute.is_none().then(|| "it has no compute queue".into())
        };
        let (family, queues) = compute.unwrap_or_default();

        let mut v11 = vk::PhysicalDeviceVulkan11Properties::default();
        let mut v12 = vk::PhysicalDeviceVulkan12Properties::default();
        let mut push = vk::PhysicalDevicePushDescriptorPropertiesKHR::default();
        let mut driver = format!("driver {:#x}", properties.driver_version);
        let mut features = BTreeSet::new();
        let mut matrix_shapes = Vec::new();
        let mut subgroups = SubgroupControl::default();
        if unusable.is_none() {
            let mut chain = vk::PhysicalDeviceProperties2::default()
                .push_next(&mut v11)
                .push_next(&mut v12)
                .push_next(&mut push);
            // SAFETY: the device has the version and the extension that these structures need.
            unsafe { instance.get_physical_device_properties2(physical, &mut chain) };
            driver = format!(
                "{} {}",
                text(v12.driver_name_as_c_str()),
                text(v12.driver_info_as_c_str())
            );
            let (enabled, granted) =
                Features::choose(instance, physical, minor, &names(&extensions));
            features.extend(granted);
            features.extend(features::inherent(&v11, &v12));
            matrix_shapes = matrix::shapes(entry, instance, physical, &enabled)?;
            subgroups = SubgroupControl::query(instance, physical, &enabled);
        }
        let (min_subgroup_size, max_subgroup_size) = subgroups.choices(v11.subgroup_size);

        let limits = properties.limits;
        let local = memory
            .memory_heaps_as_slice()
            .iter()
            .filter(|heap| heap.flags.contains(vk::MemoryHeapFlags::DEVICE_LOCAL));
        let memory_bytes = local.map(|heap| heap.size).max().unwrap_or(0);
        let (kind, rank) = match properties.device_type {
            vk::PhysicalDeviceType::DISCRETE_GPU => (DeviceKind::Gpu, 0),
            vk::PhysicalDeviceType::CPU => (DeviceKind::Cpu, 2),
            _ => (DeviceKind::Gpu, 1),
        };
        let is_lavapipe = v12.driver_id == vk::DriverId::MESA_LLVMPIPE;
        let name = text(properties.device_name_as_c_str());
        let is_null = v12.driver_id == vk::DriverId::MESA_RADV && name.starts_with("Null hardware");
        let unusable =
            unusable.or(is_null.then(|| "it is RADV's null device, which only compiles".into()));
        let info = DeviceInfo {
            index: 0,
            name,
            kind,
            target: TARGETS[minor as usize].0.into(),
            other_targets: TARGETS[..minor as usize]
                .iter()
                .rev()
                .map(|target| target.0.into())
                .collect(),
            driver,
            limits: Limits {
                workgroup_size: limits.max_compute_work_group_size,
                workgroup_threads: limits.max_compute_work_group_invocations,
                groups: limits.max_compute_work_group_count,
                // A kernel's global id has 32 bits.
                axis_threads: 1 << 32,
                shared_bytes: limits.max_compute_shared_memory_size.into(),
                buffer_bytes: v11.max_memory_allocation_size.min(memory_bytes),
                binding_bytes: limits.max_storage_buffer_range.into(),
                binding_alignment: limits
                    .min_storage_buffer_offset_alignment
                    .max(limits.min_uniform_buffer_offset_alignment)
                    .max(16),
                memory_bytes,
                subgroup_size: v11.subgroup_size,
                min_subgroup_size,
                max_subgroup_size,
            },
            features,
            matrix_shapes,
            timestamps: queues.timestamp_valid_bits > 0,
            unusable,
            notes: Vec::from_iter(is_lavapipe.then(|| "lavapipe runs kernels on the CPU".into())),
        };
        let max_push_descriptors = push.max_push_descriptors;
        Ok(Self {
            physical,
            info,
            is_null,
            minor,
            limits,
            max_push_descriptors,
            subgroups,
            memory,
            family,
            queues,
            extensions,
            rank,
        })
    }

    pub fn features(&self, instance: &ash::Instance) -> Features {
        Features::choose(instance, self.physical, self.minor, &names(&self.extensions)).0
    }
}
