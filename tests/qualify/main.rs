//! End-to-end tests of qualifying, probing and capturing.

mod analysis;
mod bundles;
mod capture;
mod domain;
mod lab;
mod mix;
mod probe;
mod recipes;
mod simulated;
