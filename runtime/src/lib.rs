//! Install, verify and load signed bundles of native libraries, then compile and run kernels.
//!
//! A [`BundleRequest`] says which bundle is wanted and what vouches for it, and gives a [`Bundle`] from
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

#[cfg(feature = "exec")]
pub mod exec;

/// Which bundle is wanted. The same type as [`Request`], under a name that a program can import
/// beside `exec::CompileRequest`.
pub use hrx_install::Request as BundleRequest;
pub use hrx_install::{
    ArchiveFault, Bundle, Digest, Error, Event, IndexFault, Library, ManifestFault, NetworkFault,
    Pin, PublicKey, Request, Result, Settings,
};

#[cfg(all(doctest, feature = "exec"))]
#[doc = include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/", env!("CARGO_PKG_README")))]
struct Readme;

#[cfg(all(doctest, feature = "exec"))]
#[doc = include_str!("../../docs/execution.md")]
struct ExecutionManual;

#[cfg(all(doctest, feature = "exec"))]
#[doc = include_str!("../../docs/matrix-kernels.md")]
struct MatrixManual;
