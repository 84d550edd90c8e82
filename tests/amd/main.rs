//! The libamdf and Loom back ends, against simulators, a real Loom, LLVM's tools and hrx-rs.
//!
//! None of this runs on AMD hardware.

#![allow(unsafe_code, clippy::undocumented_unsafe_blocks, reason = "every launch is unsafe")]

mod attention;
mod commands;
mod conformance;
mod discovery;
mod faults;
mod fuzz;
mod gpu;
mod hsaco;
mod instructions;
mod launch;
mod loom;
mod npu;
mod offload;
mod peer;
mod rig;
mod strictness;
mod targets;
mod traps;
mod xdna;
