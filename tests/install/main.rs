//! End-to-end tests of packing, signing, installing and loading.

mod daemons;
mod samples;

mod air_gap;
mod crashes;
mod doctor;
mod filesystems;
mod gc;
mod keys;
mod library;
mod limits;
mod network;
mod pack;
mod peer;
mod pins;
mod prepare;
mod real_servers;
mod refusals;
mod trust;
mod updates;
