//! End-to-end tests of packing, signing, installing and loading.

mod daemons;
mod revocation;
mod samples;

mod air_gap;
mod binding;
mod channels;
mod crashes;
mod doctor;
mod filesystems;
mod gc;
mod keys;
mod library;
mod limits;
mod loading;
mod network;
mod pack;
mod peer;
mod pins;
mod prepare;
mod programs;
mod real_servers;
mod refusals;
mod registries;
mod trust;
mod updates;
mod vouching;
mod waits;
