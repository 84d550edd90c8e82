//! AMD GPUs and NPUs, through libamdf.
//!
//! `abi` holds the raw bindings, `api` the checked calls, and the rest the owning types.

#![allow(unsafe_code)]

#[allow(missing_docs, reason = "these are the names of libamdf's own headers")]
pub mod abi;
#[macro_use]
mod api;

mod buffer;
mod gpu;
mod instance;
mod memory;
mod npu;
mod target;
mod worker;

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use hrx_install::Library;
use hrx_install::sync::lock;

use self::api::Tables;
use self::instance::{Endpoint, Instance};
use crate::code::amd;
use crate::code::amd::targets::{TARGETS, Target};
use crate::error::{Error, Result};
use crate::traits;
use crate::types::info::{DeviceInfo, DeviceKind, Limits};

const UNQUALIFIED: &str = "this back end has not yet run on AMD hardware; `hrx selftest` checks it";
const SIMULATED: &str = "simulated, not hardware";

pub(crate) struct Driver {
    instance: Arc<Instance>,
    library: Library,
}

impl Driver {
    pub fn start(library: &Library) -> Result<Self> {
        let tables = Tables::negotiate(library)?;
        let instance = match Instance::create(tables, abi::NATIVE_LIFETIME_INSTANCE)? {
            Some(instance) => instance,
            None => process_instance(library, tables)?,
        };
        Ok(Self { instance, library: library.clone() })
    }
}

/// An instance that lasts until exit, for kernels too old to give a GPU back (before KFD 1.19).
/// A process can have only one.
fn process_instance(library: &Library, tables: Tables) -> Result<Arc<Instance>> {
    static KEPT: Mutex<Vec<(PathBuf, Arc<Instance>)>> = Mutex::new(Vec::new());
    let mut kept = lock(&KEPT);
    if let Some((_, instance)) = kept.iter().find(|(path, _)| path == library.path()) {
        return Ok(instance.clone());
    }
    let instance =
        Instance::create(tables, abi::NATIVE_LIFETIME_PROCESS)?.ok_or_else(unsupported_lifetime)?;
    kept.push((library.path().to_owned(), instance.clone()));
    Ok(instance)
}

fn unsupported_lifetime() -> Error {
    Error::UnusableDevice {
        device: "the AMD device".into(),
        reason:
            "libamdf does not support its kernel driver; a GPU needs KFD interface 1.18 or later"
                .into(),
    }
}

/// Why hrx cannot run on an endpoint, if it cannot.
fn unusable(endpoint: &Endpoint) -> Option<String> {
    let known: Vec<_> = match endpoint.is_npu {
        true => amd::xdna::PROFILES.iter().map(|(_, target)| *target).collect(),
        false => TARGETS.iter().map(|target| target.name).collect(),
    };
    match &endpoint.engine {
        Ok(engine) if known.contains(&&*engine.target) => None,
        Ok(_) => Some(format!("hrx runs only on {}", known.join(", "))),
        Err(reason) => Some(reason.clone()),
    }
}

/// The NPU on the same chip as a GPU.
fn npu_beside(instance: &Instance, gpu: &Endpoint) -> Option<usize> {
    Target::named(&gpu.engine.as_ref().ok()?.target).filter(|target| target.integrated)?;
    instance.endpoints.iter().position(|endpoint| endpoint.is_npu && unusable(endpoint).is_none())
}

fn describe(instance: &Instance, index: usize) -> DeviceInfo {
    let endpoint = &instance.endpoints[index];
    let target = |endpoint: &Endpoint| {
        endpoint.engine.as_ref().map_or("unknown", |engine| &engine.target).to_owned()
    };
    let gpu = endpoint.engine.as_ref().map(|engine| engine.gpu).unwrap_or_default();
    let (threads, groups) = if endpoint.is_npu { (1, 1) } else { (1024, u32::MAX) };
    DeviceInfo {
        index,
        name: endpoint.name.clone(),
        kind: if endpoint.is_npu { DeviceKind::Npu } else { DeviceKind::Gpu },
        target: target(endpoint),
        other_targets: npu_beside(instance, endpoint)
            .map(|npu| target(&instance.endpoints[npu]))
            .into_iter()
            .chain(Target::named(&target(endpoint)).map(|gpu| gpu.family.generic().to_owned()))
            .collect(),
        driver: format!("libamdf ABI {}", abi::ABI_VERSION),
        limits: Limits {
            workgroup_size: [threads; 3],
            workgroup_threads: threads,
            groups: [groups; 3],
            axis_threads: groups.into(),
            shared_bytes: gpu.compute.local_data_share_byte_length,
            // libamdf gives no sizes until a device is active, so an allocation finds the limit.
            buffer_bytes: 1 << 40,
            binding_bytes: 1 << 40,
            binding_alignment: if endpoint.is_npu { 64 } else { 1 },
            memory_bytes: 0,
            subgroup_size: gpu.compute.wavefront_size.max(1),
            min_subgroup_size: gpu.compute.wavefront_size.max(1),
            max_subgroup_size: gpu.compute.wavefront_size.max(1),
        },
        features: Default::default(),
        matrix_shapes: Vec::new(),
        timestamps: gpu.timestamps,
        unusable: unusable(endpoint),
        notes: endpoint
            .simulated
            .then_some(SIMULATED)
            .into_iter()
            .chain([UNQUALIFIED])
            .map(str::to_owned)
            .collect(),
    }
}

/// `None` means that the kernel driver does not offer the instance's lifetime.
fn open(instance: &Arc<Instance>, info: &DeviceInfo) -> Result<Option<Box<dyn traits::Device>>> {
    let index = info.index;
    // `info` may come from another instance.
    if instance.endpoints.get(index).is_none_or(|endpoint| endpoint.name != info.name) {
        let reason = "the list of devices has changed".into();
        return Err(Error::UnusableDevice { device: info.name.clone(), reason });
    }
    let Some(device) = instance.device(index)? else { return Ok(None) };
    Ok(Some(match device.is_npu {
        true => Box::new(npu::OpenNpu::new(device)),
        false => {
            Box::new(gpu::OpenGpu::new(device, npu_beside(instance, &instance.endpoints[index]))?)
        }
    }))
}

impl traits::Driver for Driver {
    fn devices(&self) -> Result<Vec<DeviceInfo>> {
        Ok((0..self.instance.endpoints.len())
            .map(|index| describe(&self.instance, index))
            .collect())
    }

    fn open(&self, info: &DeviceInfo) -> Result<Box<dyn traits::Device>> {
        let replacement = self.instance.replacement(info.index)?;
        if let Some(device) = open(replacement.as_ref().unwrap_or(&self.instance), info)? {
            return Ok(device);
        }
        let instance = process_instance(&self.library, self.instance.tables)?;
        open(&instance, info)?.ok_or_else(unsupported_lifetime)
    }
}
