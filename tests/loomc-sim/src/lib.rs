//! A strict stand-in for libloomc. It is a test double and never ships.
//!
//! It checks the order of calls, who owns each object, and which objects threads share. Of Loom
//! text it reads the configuration, the kernels' names and their launch regions. A GPU kernel's
//! body goes to the real Loom compiler in AMD's wheel. What that cannot compile is answered with a
//! *twin*: for one GPU kernel OpenCL built by clang, and for the NPU the simulator's commands.
//!
//! Misuse aborts the process. The variable `LOOMC_SIM`, or [`loomc_sim_set`], takes these words:
//!
//! | Word | Meaning |
//! |---|---|
//! | `stock` | it lacks the patch for the processor mode |
//! | `more-lds` | each launch asks for 1024 bytes of LDS |
//! | `record` | record misuse and go on |

#![allow(unsafe_code)]

pub use hrx_amdf_sim::commands;
pub use hrx_exec::compilers::loom::abi;

#[macro_use]
mod objects;

pub mod clang;
mod compile;
mod launch;
mod results;
mod setup;
mod text;
mod twins;
pub mod wheel;
pub mod xdna;

pub use objects::{loomc_sim_live, loomc_sim_misuse, loomc_sim_set};
