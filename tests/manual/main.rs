//! Runs the manual's shell examples, follows its links, and opens each released format.

mod examples;
mod fixtures;
mod links;
mod page;
