//! Embeds everything under `data/`, so that the built-in recipes work with no checkout.
//!
//! In a checkout `data/` holds links to the workspace's own directories; `cargo package` follows
//! them and stores the files.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let variable = |name| env::var_os(name).map(PathBuf::from).ok_or(io::ErrorKind::NotFound);
    let mut table = String::from("&[\n");
    list(&variable("CARGO_MANIFEST_DIR")?.join("data"), "", &mut table)?;
    fs::write(variable("OUT_DIR")?.join("data.rs"), table + "]")
}

fn list(directory: &Path, prefix: &str, table: &mut String) -> io::Result<()> {
    use std::os::unix::fs::PermissionsExt;

    println!("cargo::rerun-if-changed={}", directory.display());
    let mut entries = fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let (path, name) = (entry.path(), format!("{prefix}{}", entry.file_name().display()));
        if path.is_dir() {
            list(&path, &format!("{name}/"), table)?;
        } else {
            let executable = path.metadata()?.permissions().mode() & 0o100 != 0;
            let _ = writeln!(table, "({name:?}, {executable}, include_bytes!({path:?})),");
        }
    }
    Ok(())
}
