//! The Vulkan back end, through the bundle's loader and whichever drivers the host has.
//!
//! It needs Vulkan 1.2 and `VK_KHR_push_descriptor`. `ash` is the raw layer, [`Checked`] turns its
//! results into errors, and the types in these modules own the objects.

#![allow(unsafe_code)]

mod adapter;
mod capture;
mod clock;
mod device;
mod encoder;
mod features;
mod memory;
mod pipeline;
mod queue;

use std::sync::Arc;

use ash::prelude::VkResult;
use ash::vk;

use self::adapter::Adapter;
use super::capture::Capture;
use super::{Artifact, DeviceInfo, Error, Result, backend};
use crate::Library;

trait Checked<T> {
    /// Names the call that returned this.
    fn called(self, call: &'static str) -> Result<T>;
}

impl<T> Checked<T> for VkResult<T> {
    #[inline]
    fn called(self, call: &'static str) -> Result<T> {
        self.map_err(|status| match status {
            vk::Result::ERROR_OUT_OF_DEVICE_MEMORY
            | vk::Result::ERROR_OUT_OF_HOST_MEMORY
            | vk::Result::ERROR_TOO_MANY_OBJECTS => Error::OutOfMemory { call },
            vk::Result::ERROR_DEVICE_LOST => Error::DeviceLost { cause: format!("{call} said so") },
            _ => Error::Driver { call, status: format!("{status:?}") },
        })
    }
}

struct Driver {
    /// Absent where the host has no driver.
    instance: Option<ash::Instance>,
    adapters: Vec<Adapter>,
}

/// Makes an instance, which stays until the process ends: destroying one unloads the host's
/// drivers, and some of those don't survive being loaded many times.
pub(super) fn start(library: &Library) -> Result<Arc<dyn backend::Driver>> {
    // SAFETY: this is the type of that symbol in a Vulkan loader, which is never unloaded.
    let entry = unsafe {
        ash::Entry::from_static_fn(ash::StaticFn {
            get_instance_proc_addr: library.symbol(c"vkGetInstanceProcAddr")?,
        })
    };
    let application =
        vk::ApplicationInfo::default().engine_name(c"hrx").api_version(vk::API_VERSION_1_3);
    // SAFETY: the structures are complete and outlive the call.
    let created = unsafe {
        entry.create_instance(
            &vk::InstanceCreateInfo::default().application_info(&application),
            None,
        )
    };
    if matches!(created, Err(vk::Result::ERROR_INCOMPATIBLE_DRIVER)) {
        return Ok(Arc::new(Driver { instance: None, adapters: Vec::new() }));
    }
    let instance = created.called("vkCreateInstance")?;
    let driver = Arc::new(Driver { adapters: adapter::all(&instance)?, instance: Some(instance) });
    std::mem::forget(driver.clone());
    Ok(driver)
}

impl backend::Driver for Driver {
    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        Ok(self.adapters.iter().map(|adapter| adapter.info.clone()).collect())
    }

    fn capture(&self, info: &DeviceInfo, artifact: &Artifact) -> Result<Capture> {
        let instance = self.instance.as_ref().expect("only an instance lists devices");
        let adapter = &self.adapters[info.index];
        if let Some(reason) = info.unusable.clone().filter(|_| !adapter.is_null) {
            return Err(Error::UnusableDevice { device: info.name.clone(), reason });
        }
        capture::capture(&device::Gpu::open(instance, adapter)?, artifact)
    }

    fn open(&self, info: &DeviceInfo) -> Result<Box<dyn backend::Device>> {
        let instance = self.instance.as_ref().expect("only an instance lists devices");
        Ok(Box::new(device::Device::open(instance, &self.adapters[info.index])?))
    }
}
