//! The `hrx` command.

fn main() {}
