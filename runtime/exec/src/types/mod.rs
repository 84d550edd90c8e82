//! Plain data, which touches no device and no compiler.

pub mod array;
pub(crate) mod diagnostic;
pub mod element;
pub(crate) mod format;
pub(crate) mod grid;
pub mod info;
pub mod layout;
pub(crate) mod signature;
