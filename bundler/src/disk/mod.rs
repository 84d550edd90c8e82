//! Files, trees, archives and the build cache. Nothing here knows of recipes.

pub mod archive;
pub mod cache;
pub mod files;
pub mod interrupt;
pub mod json;
pub mod secret_key;
pub mod store;
pub mod tree;
