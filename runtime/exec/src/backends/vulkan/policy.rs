//! How to treat a device, where drivers differ in ways that Vulkan does not report.

use ash::vk::{self, QueueFlags};

use crate::traits::{Command, Dispatch};

const AMD: u32 = 0x1002;

#[derive(Clone, Copy)]
pub(super) struct Policy {
    /// The kernel driver resets the GPU when one submission runs too long. amdgpu may allow 2 s.
    pub has_watchdog: bool,
    /// A wait may succeed though the work was thrown away, so each submission proves that it ran.
    /// NVIDIA's own driver is spared the cost: it fails the wait.
    pub needs_receipts: bool,
    /// The device's memory is the host's.
    pub is_unified: bool,
}

impl Policy {
    /// For a device that has Vulkan 1.2.
    pub fn of(instance: &ash::Instance, physical: vk::PhysicalDevice) -> Self {
        let mut v12 = vk::PhysicalDeviceVulkan12Properties::default();
        let mut chain = vk::PhysicalDeviceProperties2::default().push_next(&mut v12);
        // SAFETY: the device is this instance's, and has the version that the structure needs.
        unsafe { instance.get_physical_device_properties2(physical, &mut chain) };
        let vk::PhysicalDeviceProperties { vendor_id, device_type, .. } = chain.properties;
        Self {
            has_watchdog: vendor_id == AMD,
            needs_receipts: v12.driver_id != vk::DriverId::NVIDIA_PROPRIETARY,
            is_unified: matches!(
                device_type,
                vk::PhysicalDeviceType::INTEGRATED_GPU | vk::PhysicalDeviceType::CPU
            ),
        }
    }
}

/// The queue family to use. One that only computes is not shared with the desktop, so a long
/// kernel does not freeze the screen; but it is not worth losing timestamps for.
pub(super) fn compute_family(
    families: &[vk::QueueFamilyProperties],
) -> Option<(u32, vk::QueueFamilyProperties)> {
    (0..)
        .zip(families.iter().copied())
        .filter(|(_, family)| family.queue_flags.contains(QueueFlags::COMPUTE))
        .min_by_key(|(_, family)| {
            (family.timestamp_valid_bits == 0, family.queue_flags.contains(QueueFlags::GRAPHICS))
        })
}

/// The work in one submission under a watchdog. How long a kernel takes is unknown, so this counts
/// commands and threads: at most 16 of the first, and about a million of the second.
#[derive(Default)]
pub(super) struct Load(u64);

impl Load {
    const THREADS: u64 = 1 << 20;
    const COMMANDS: u64 = 16;
    /// A fill or a copy counts as a thread for each this many bytes.
    const BYTES_PER_THREAD: u64 = 256;

    /// Adds a command. True means that it starts a new submission.
    pub fn overflows_with(&mut self, command: &Command<'_>) -> bool {
        let threads = match *command {
            Command::Dispatch(Dispatch { groups, workgroup, .. }) => {
                groups.iter().chain(&workgroup).fold(1u64, |all, &n| all.saturating_mul(n.into()))
            }
            Command::Copy { to, .. } | Command::Fill { to, .. } => {
                to.bytes / Self::BYTES_PER_THREAD
            }
        };
        let weight = threads.clamp(Self::THREADS / Self::COMMANDS, Self::THREADS);
        let overflows = self.0 + weight > Self::THREADS;
        self.0 = if overflows { weight } else { self.0 + weight };
        overflows
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_family_that_only_computes_is_preferred() {
        let choose = |families: &[(QueueFlags, u32)]| {
            let families = families.iter().map(|&(flags, bits)| {
                vk::QueueFamilyProperties::default().queue_flags(flags).timestamp_valid_bits(bits)
            });
            compute_family(&Vec::from_iter(families)).map(|(index, _)| index)
        };
        let (compute, transfer) = (QueueFlags::COMPUTE, QueueFlags::TRANSFER);
        let desktop = compute | QueueFlags::GRAPHICS;
        assert_eq!(choose(&[(desktop, 64), (transfer, 64), (compute, 64)]), Some(2));
        assert_eq!(choose(&[(desktop, 64), (compute, 0)]), Some(0));
        assert_eq!(choose(&[(desktop, 0)]), Some(0));
        assert_eq!(choose(&[(transfer, 64)]), None);
    }
}
