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
mod exit;
mod extensions;
mod features;
mod free_space;
mod gate;
mod gpu;
mod heap;
mod instance;
mod matrix;
mod memory;
mod pipeline;
mod policy;
mod program;
mod queries;
mod queue;
mod receipt;
mod subgroup;
mod timeline;

use std::sync::Arc;

use ash::prelude::VkResult;
use ash::vk;
use hrx_install::Library;

use self::adapter::Adapter;
pub(crate) use self::features::is_known;
use crate::artifact::Artifact;
use crate::artifact::Capture;
use crate::error::{Error, Result};
use crate::traits;
use crate::types::info::{DeviceInfo, DeviceKind};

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
    faults: Vec<String>,
}

/// Makes an instance, which stays until the process ends: destroying one unloads the host's
/// drivers, and some of those don't survive being loaded many times.
pub(crate) fn start(library: &Library) -> Result<Arc<dyn traits::Driver>> {
    // SAFETY: this is the type of that symbol in a Vulkan loader, which is never unloaded.
    let entry = unsafe {
        ash::Entry::from_static_fn(ash::StaticFn {
            get_instance_proc_addr: library.symbol(c"vkGetInstanceProcAddr")?,
        })
    };
    let (instance, faults) = instance::create(&entry)?;
    let Some(instance) = instance else {
        return Ok(Arc::new(Driver { instance: None, adapters: Vec::new(), faults }));
    };
    let mut adapters = adapter::all(&entry, &instance)?;
    // A CPU driver may be standing in for the one that did not load.
    for adapter in adapters.iter_mut().filter(|adapter| adapter.info.kind == DeviceKind::Cpu) {
        let notes = faults.iter().map(|fault| format!("another driver did not load: {fault}"));
        adapter.info.notes.extend(notes);
    }
    let driver = Arc::new(Driver { instance: Some(instance), adapters, faults });
    std::mem::forget(driver.clone());
    Ok(driver)
}

impl traits::Driver for Driver {
    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        Ok(self.adapters.iter().map(|adapter| adapter.info.clone()).collect())
    }

    fn faults(&self) -> Vec<String> {
        self.faults.clone()
    }

    fn capture(&self, info: &DeviceInfo, artifact: &Artifact) -> Result<Capture> {
        let instance = self.instance.as_ref().expect("only an instance lists devices");
        let adapter = &self.adapters[info.index];
        if let Some(reason) = info.unusable.clone().filter(|_| !adapter.is_null) {
            return Err(Error::UnusableDevice { device: info.name.clone(), reason });
        }
        capture::capture(&gpu::Gpu::open(instance, adapter)?, artifact)
    }

    fn open(&self, info: &DeviceInfo) -> Result<Box<dyn traits::Device>> {
        let instance = self.instance.as_ref().expect("only an instance lists devices");
        Ok(Box::new(device::Device::open(instance, &self.adapters[info.index])?))
    }
}
