//! What a program calls. Every check on sizes and bindings is made here, above the back ends.

pub mod capability;
pub mod capture;
pub mod catalog;
mod commands;
pub mod compile;
pub mod device;
pub(crate) mod event;
pub(crate) mod graph;
pub mod kernel;
mod node;
mod pool;
pub(crate) mod profile;
mod progress;
pub(crate) mod recorder;
pub(crate) mod schedule;
mod specialise;
pub(crate) mod stream;
pub(crate) mod transfer;
mod watcher;
