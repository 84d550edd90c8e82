//! The libamdf and Loom back ends, against simulators, LLVM's tools and hrx-rs.
//!
//! None of this runs on AMD hardware.

#![allow(unsafe_code, clippy::undocumented_unsafe_blocks, reason = "every launch is unsafe")]

#[allow(dead_code)]
#[path = "../../../runtime/src/exec/amdf/image/mod.rs"]
mod image;

mod commands;
mod conformance;
mod discovery;
mod faults;
mod fuzz;
mod gpu;
mod hsaco;
mod loom;
mod npu;
mod peer;
mod rig;
mod strictness;
mod traps;
mod xdna;
