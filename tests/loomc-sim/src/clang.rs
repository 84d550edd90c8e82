//! Real code objects, from clang 19.

use std::fs;
use std::process::Command;

/// Builds OpenCL for an AMD GPU. The error is what clang said.
pub fn build(source: &str, target: &str, flags: &[&str]) -> Result<Vec<u8>, String> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("kernels.cl"), source).unwrap();
    let output = Command::new("clang-19")
        .current_dir(&directory)
        .args(["-x", "cl", "-cl-std=CL2.0", "-target", "amdgcn-amd-amdhsa", "-nogpulib", "-O3"])
        .args([&format!("-mcpu={target}"), "-fno-ident", "kernels.cl", "-o", "kernels.hsaco"])
        .args(flags)
        .output()
        .expect("the tests need clang-19 and lld-19");
    let code = fs::read(directory.path().join("kernels.hsaco"));
    code.map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())
}
