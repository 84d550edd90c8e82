//! Device memory, and the arguments that refer to it.

pub(crate) mod allocation;
pub(crate) mod arg;
pub(crate) mod budget;
pub(crate) mod buffer;
