//! Install, verify and load signed bundles of native libraries, then compile and run kernels.

pub mod exec;
