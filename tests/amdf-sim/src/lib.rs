//! A strict simulated libamdf, ABI 10. It is a test double and never ships.
//!
//! It takes the worst course that the ABI allows: packets without a barrier run backwards, the
//! read index moves before the work is done, addresses are reused at once, caches keep stale
//! lines for ever, and the NPU starts only when it is waited for. Misuse aborts the process, and
//! so does anything that is not modelled.
//!
//! It says nothing about speed, about races between waves, or about what firmware does with a
//! packet. The NPU's commands are the simulator's own: see [`commands`]. [`control`] lists the
//! settings.

#![allow(unsafe_code)]

pub use hrx_exec::backends::amdf::abi;

#[macro_use]
mod world;

mod aql;
pub mod client;
pub mod commands;
pub mod control;
mod discovery;
mod isa;
mod memory;
mod npu;
mod queue;
mod sdma;
mod space;

use std::ffi::c_void;

use abi::*;
pub use isa::matrix::Matrix;
pub use isa::{evaluate, start_llvm};
use world::{Failure, call, put};

/// Hands out a table that lives for ever, cut short if the settings say so.
fn table<T>(name: &str, version: u32, mut table: T) -> *const T {
    let size = size_of::<T>() as u32 - if control::is("short-table", name) { 8 } else { 0 };
    // SAFETY: every table opens with its size and its version.
    unsafe { (&raw mut table).cast::<[u32; 2]>().write([size, version]) };
    Box::leak(Box::new(table))
}

fn negotiate(setting: &str, usual: u32, min: u32, max: u32) -> Result<u32, Failure> {
    let version = control::number(setting).map_or(usual, |version| version as u32);
    if (min..=max).contains(&version) {
        Ok(version)
    } else {
        Err(STATUS_CODE_VERSION_MISMATCH.into())
    }
}

/// libamdf's one entry point.
///
/// # Safety
/// `out` is null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn amdf_query_api(min: u32, max: u32, out: *mut *const Api) -> Status {
    call("query_api", |_| {
        let version = negotiate("abi", ABI_VERSION, min, max)?;
        let mut api = Api { query_extension: Some(query_extension), ..Api::default() };
        discovery::install(&mut api);
        memory::install(&mut api);
        queue::install(&mut api);
        npu::install(&mut api);
        if control::flag("null-entry") {
            api.memory_destroy = None;
        }
        put(out, table("core", version, api))
    })
}

extern "C" fn query_extension(id: u32, min: u32, max: u32, out: *mut *const c_void) -> Status {
    call("query_extension", |_| match id {
        EXTENSION_GPU => {
            let api = GpuApi {
                endpoint_query_info: Some(discovery::gpu_endpoint_query_info),
                device_create: Some(discovery::gpu_device_create),
                user_queue_create: Some(queue::create),
                device_query_queue_clock_info: Some(queue::clock_info),
                ..GpuApi::default()
            };
            put(out, table("gpu", negotiate("gpu-version", 2, min, max)?, api).cast())
        }
        EXTENSION_XDNA if !control::flag("no-xdna-table") => {
            put(out, table("xdna", negotiate("xdna-version", 2, min, max)?, npu::table()).cast())
        }
        _ => Err(STATUS_CODE_UNSUPPORTED.into()),
    })
}
