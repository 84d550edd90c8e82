//! The thin runtime of hrx: it fetches, verifies, stores and loads bundles of native libraries.
//!
//! Applications use the crate `hrx-runtime`, whose library `hrx` re-exports the stable part of
//! this one: the items at its root. The modules serve the other crates of hrx, are versioned in
//! lockstep with them, and may change in any release.

pub mod bundle;
pub mod digest;
pub mod error;
pub mod event;
pub mod fetch;
pub mod files;
pub mod host;
pub mod index;
pub mod limits;
pub mod loader;
pub mod location;
pub mod lock;
pub mod manifest;
pub mod pin;
pub mod prepare;
#[cfg(all(test, feature = "pin"))]
mod schemas;
pub mod settings;
mod sha256;
pub mod store;
pub mod sync;
pub mod text;
pub mod trust;
pub mod unpack;
pub mod unverified;

pub use bundle::Bundle;
pub use error::{ArchiveFault, Error, IndexFault, ManifestFault, NetworkFault, Result};
pub use event::Event;
pub use loader::Library;
pub use pin::Pin;
pub use prepare::Request;
pub use settings::Settings;
pub use sha256::Digest;
pub use trust::PublicKey;
