//! Install, verify and load signed bundles of native libraries, then compile and run kernels.
//!
//! A [`Request`] says which bundle is wanted and what vouches for it, and gives a [`Bundle`] from
//! the verified cache. A bundle gives its [`Library`]s, and [`exec`] runs kernels with them.
//!
//! ```no_run
//! // The bundle that `hrx prepare` installed, or that the environment names.
//! let bundle = hrx::Bundle::resolve()?;
//! let loader = bundle.library("device")?;
//! // SAFETY: this is the function's signature in the Vulkan specification.
//! let version: unsafe extern "C" fn(*mut u32) -> i32 =
//!     unsafe { loader.symbol(c"vkEnumerateInstanceVersion")? };
//! # Ok::<(), hrx::Error>(())
//! ```
//!
//! The library never prints, and with `HRX_OFFLINE=1` it opens no socket.

mod bundle;
mod digest;
mod error;
mod event;
pub mod exec;
mod fetch;
mod files;
mod host;
mod limits;
mod loader;
mod location;
mod lock;
#[doc(hidden)]
pub mod manifest;
#[cfg(feature = "cli")]
mod manual;
mod pin;
mod prepare;
#[cfg(all(test, feature = "pin"))]
mod schemas;
mod settings;
mod store;
#[cfg(feature = "cli")]
mod terminal;
mod text;
mod trust;
mod unpack;
mod unverified;

pub use bundle::Bundle;
pub use digest::Digest;
pub use error::{ArchiveFault, Error, ManifestFault, NetworkFault, Result};
pub use event::Event;
pub use loader::Library;
pub use pin::Pin;
pub use prepare::Request;
pub use settings::Settings;
pub use trust::PublicKey;

/// What the `hrx` and `hrx-bundle` commands share with the library.
///
/// Like everything hidden from the documentation, it may change in any release.
#[doc(hidden)]
pub mod internal {
    pub use crate::digest::{Hasher, hash_file};
    pub use crate::error::IoContext;
    pub use crate::fetch::download;
    pub use crate::files::{read_limited, replace};
    pub use crate::host::{check as check_host, is_noexec};
    pub use crate::loader::find_host_library;
    #[cfg(feature = "cli")]
    pub use crate::manual::Manual;
    #[cfg(feature = "pin")]
    pub use crate::pin::file::{PIN_FILE, find_pin};
    pub use crate::settings::user_dir;
    #[cfg(feature = "pin")]
    pub use crate::store::gc;
    pub use crate::store::{Installed, Store};
    pub use crate::trust::{TrustStore, TrustedKey};
    pub use crate::unverified::{Override, open_stage};

    /// What a release may not exceed.
    pub mod limits {
        pub use crate::limits::*;
    }

    /// Output for the commands.
    #[cfg(feature = "cli")]
    pub mod terminal {
        pub use crate::terminal::*;
    }

    /// Text as people save it.
    pub mod text {
        pub use crate::text::*;
    }
}

#[cfg(all(doctest, feature = "exec"))]
#[doc = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", env!("CARGO_PKG_README")))]
struct Readme;
