//! What a newcomer meets: the packages, `init`, the examples, the help, and the promises made of
//! them. `UPDATE_EXPECT=1` rewrites the snapshots.

mod api;
mod cargo;
mod commands;
mod dependencies;
mod examples;
mod help;
mod layout;
mod minilm;
mod packages;
mod publisher;
mod publishing;
mod schemas;
