//! Builds the library that turns AMD's model server into a compiler, and finds the wheels.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=shim.c");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let mut cc = Command::new("cc");
    cc.args(["-shared", "-fPIC", "-Wall", "shim.c", "-o"]).arg(out.join("shim.so"));
    assert!(cc.status().expect("the tests need a C compiler").success());
    // OUT_DIR is TARGET/PROFILE/build/PACKAGE/out.
    let wheels = out.ancestors().nth(4).unwrap().join("wheels");
    println!("cargo::rustc-env=WHEELS={}", wheels.display());
}
