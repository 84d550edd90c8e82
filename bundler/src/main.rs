//! The `hrx-bundle` command.

fn main() {}
