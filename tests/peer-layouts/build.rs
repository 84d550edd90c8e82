//! Copies the peer's source, and lists every item of our two ABI files beside the peer's.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// Our names for structures that have none in C.
const UNNAMED: [(&str, &str); 6] = [
    ("GfxIp", "amdf_gpu_endpoint_info_t__bindgen_ty_1"),
    ("GpuCompute", "amdf_gpu_endpoint_info_t__bindgen_ty_2"),
    ("GpuTopology", "amdf_gpu_endpoint_info_t__bindgen_ty_3"),
    ("XdnaArray", "amdf_xdna_device_info_t__bindgen_ty_1"),
    ("XdnaContextLimits", "amdf_xdna_device_info_t__bindgen_ty_2"),
    ("XdnaInstructionLimits", "amdf_xdna_device_info_t__bindgen_ty_3"),
];

/// Cargo's unpacked copy. Depending on the crate would build its model hub and HTTP clients too.
fn unpacked() -> Option<PathBuf> {
    let home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.or_else(|| Some(env::home_dir()?.join(".cargo")))?;
    let registries = fs::read_dir(home.join("registry/src")).ok()?.flatten();
    registries.map(|registry| registry.path().join("hrx-rs-0.12.0")).find(|path| path.is_dir())
}

fn snake(name: &str) -> String {
    let parted = name.chars().flat_map(|c| c.is_uppercase().then_some('_').into_iter().chain([c]));
    parted.collect::<String>().to_lowercase()
}

/// The name, the heading and the body of each item in the calls of a macro.
fn items<'a>(text: &'a str, call: &str) -> Vec<(&'a str, &'a str, &'a str)> {
    let Some((_, rest)) = text.split_once(&format!("\n{call}! {{")) else { return Vec::new() };
    let items =
        rest.split("\n}").next().unwrap().split('}').filter_map(|item| item.split_once('{'));
    items.map(|(head, body)| (head.split_whitespace().next().unwrap(), head, body)).collect()
}

/// The word before each `mark`.
fn before(body: &str, mark: char) -> Vec<&str> {
    let word = |at| body[..at].rsplit([' ', '\n']).next().unwrap();
    body.match_indices(mark).map(|(at, _)| word(at)).collect()
}

/// Calls of the macros in `layout.rs`. `peer` is the text of the peer's bindings.
fn comparisons(library: &str, ours: &str, peer: &str) -> String {
    let lines = ours.lines().filter(|line| !line.trim_start().starts_with("//"));
    let (ours, mut out) = (lines.collect::<Vec<_>>().join("\n"), String::new());
    let constant = |name: &str| {
        let name = format!("{library}_{name}").to_uppercase();
        if peer.contains(&format!("const {name}:")) { name } else { format!("HRX_{name}") }
    };
    for line in ours.lines().filter_map(|line| line.strip_prefix("pub const ")) {
        let name = before(line, ':')[0];
        if name != "ENTRY_POINT" {
            writeln!(out, "constant!(ours::{name}, peer::{});", constant(name)).unwrap();
        }
    }
    for call in ["plain", "tagged", "tables"] {
        for (name, head, body) in items(&ours, call) {
            let unnamed = UNNAMED.iter().find(|(ours, _)| *ours == name);
            let theirs =
                unnamed.map_or(format!("{library}{}_t", snake(name)), |pair| pair.1.into());
            let mut fields = before(body, ':');
            if call == "tagged" {
                fields.extend(["type_", "structure_size", "next"]);
                let tag = constant(&format!("STRUCTURE_TYPE{}", snake(name)));
                writeln!(out, "constant!(<ours::{name} as ours::Tagged>::TYPE, peer::{tag});")
                    .unwrap();
            } else if call == "tables" {
                fields = vec!["structure_size", head.split_whitespace().nth(1).unwrap()];
                // What is outside parentheses is the entries' names.
                let names =
                    body.split(')').flat_map(|part| part.split('(').next().unwrap().split(','));
                fields.extend(names.map(str::trim).filter(|name| !name.is_empty()));
                for entry in before(body, '(') {
                    writeln!(out, "function!({name} {entry}, {theirs} {entry});").unwrap();
                }
            }
            writeln!(out, "structure!({name}, {theirs}: {});", fields.join(" ")).unwrap();
        }
    }
    for (name, _, body) in items(&ours, "functions") {
        for entry in before(body, '(') {
            writeln!(out, "function!({name} {entry}, Loomc loomc_{entry});").unwrap();
        }
    }
    format!("{{\n{out}}}")
}

/// Copies the peer's `fabric`. Under `include!`, a module may not shadow a glob import, so two
/// private ones get another name.
fn copy_fabric(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().flatten() {
        let to = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_fabric(&entry.path(), &to);
        } else {
            let text = fs::read_to_string(entry.path()).unwrap();
            let text = text.replace("mod ffi;\nuse ffi::*;", "mod raw;\nuse raw::*;");
            fs::write(to, text.replace("bridge_check, ffi::*", "bridge_check, raw::*")).unwrap();
        }
    }
}

fn main() {
    let source = unpacked().or_else(|| {
        // This downloads the one crate, checks its digest and unpacks it.
        let mut info = Command::new(env::var_os("CARGO")?);
        info.args(["info", "hrx-rs@0.12.0", "--registry", "crates-io"]).output().ok()?;
        unpacked()
    });
    let source =
        source.expect("the tests need the source of hrx-rs: run `cargo info hrx-rs@0.12.0`");
    let out = PathBuf::from(env::var_os("OUT_DIR").unwrap());
    let read = |path: &Path| {
        println!("cargo::rerun-if-changed={}", path.display());
        fs::read_to_string(path).unwrap()
    };
    for (library, ours, theirs) in
        [("amdf", "backends/amdf", "fabric"), ("loomc", "compilers/loom", "loom")]
    {
        let ours = read(format!("../../runtime/exec/src/{ours}/abi.rs").as_ref());
        let peer = read(&source.join(format!("src/{theirs}/ffi.rs")));
        fs::write(out.join(format!("{library}.rs")), comparisons(library, &ours, &peer)).unwrap();
    }
    copy_fabric(&source.join("src/fabric"), &out.join("fabric"));
    for (name, path) in
        [("residency", "residency.rs"), ("target", "target.rs"), ("loom_ffi", "loom/ffi.rs")]
    {
        fs::write(out.join(format!("{name}.rs")), read(&source.join("src").join(path))).unwrap();
    }
    // The modules that an included file declares are looked for beside it.
    let allow = "#[allow(warnings, unsafe_op_in_unsafe_fn, clippy::all, clippy::restriction)]";
    let modules = ["fabric", "residency", "target", "loom_ffi"];
    let declare = |name| format!("{allow}\npub mod {name};\n");
    fs::write(out.join("modules.rs"), modules.map(declare).concat()).unwrap();
    println!("cargo::rustc-env=PEER_SOURCE={}", source.display());
}
