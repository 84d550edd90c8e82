//! Real code objects, from clang 19.

use std::fs;
use std::process::Command;

use hrx_exec::code::amd::targets::Target;

const E_FLAGS: usize = 48;

/// Builds OpenCL for an AMD GPU. The error is what clang said.
///
/// clang 19 knows neither gfx950 nor gfx1153, so for those this labels a sibling's code as theirs.
pub fn build(source: &str, target: &str, flags: &[&str]) -> Result<Vec<u8>, String> {
    if let Some(sibling) =
        [("gfx950", "gfx942"), ("gfx1153", "gfx1152")].iter().find(|it| it.0 == target)
    {
        let mut code = build(source, sibling.1, flags)?;
        code[E_FLAGS] = Target::named(target).unwrap().machine;
        return Ok(code);
    }
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("kernels.cl"), source).unwrap();
    let output = Command::new("clang-19")
        .current_dir(&directory)
        .args(["-x", "cl", "-cl-std=CL2.0", "-target", "amdgcn-amd-amdhsa", "-nogpulib", "-O3"])
        .args([&format!("-mcpu={target}"), "-fno-ident", "kernels.cl", "-o", "kernels.hsaco"])
        .args(target.ends_with("-generic").then_some("-mcode-object-version=6"))
        .args(flags)
        .output()
        .expect("the tests need clang-19 and lld-19");
    let code = fs::read(directory.path().join("kernels.hsaco"));
    code.map_err(|_| String::from_utf8_lossy(&output.stderr).into_owned())
}
