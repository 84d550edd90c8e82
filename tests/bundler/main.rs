//! `hrx-bundle` as a publisher uses it, on small C libraries, with real engines, apt and CMake.
//!
//! The toolchain is the `portable` recipe's, so `hrx-bundle build portable` must have run once.
//! Every download comes from a server that the test starts on loopback.

mod archives;
mod audit;
mod building;
mod editing;
mod engines;
mod engines_as_root;
mod evidence;
mod fixture;
mod images;
mod inputs;
mod native;
mod patches;
mod quickstart;
mod rebuilding;
mod recipes;
mod release;
mod services;
