//! The bindings and the libamdf client of hrx-rs 0.12.0, which ran on real hardware.
//!
//! They are compiled from Cargo's copy of that crate. The rest of it is left out, and
//! [`absent`] supplies the few names that they need from there.

// The peer's own tests need the rest of it.
#![cfg(not(test))]
#![allow(unsafe_code)]

include!(concat!(env!("OUT_DIR"), "/modules.rs"));

pub mod absent;
pub mod layout;

pub use absent::{Error, Result, bundle, loom};
pub use target::Target;

/// The directory that holds the crate's source.
pub const SOURCE: &str = env!("PEER_SOURCE");
