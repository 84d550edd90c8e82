//! Warns of a `.pc` file that would send a compiler to the host's files and not to the bundle's.

use hrx_tools::terminal;

/// Looks at the file `path` of a bundle, if it is such a file. `read` gives its contents.
pub fn check<T: AsRef<[u8]>, E>(path: &str, read: impl FnOnce() -> Result<T, E>) -> Result<(), E> {
    if !path.ends_with(".pc") {
        return Ok(());
    }
    let is_absolute = |line: &&str| {
        ["prefix=/", "libdir=/", "includedir=/"].iter().any(|start| line.starts_with(start))
    };
    if let Some(line) = String::from_utf8_lossy(read()?.as_ref()).lines().find(is_absolute) {
        terminal::warn(format_args!(
            "{path} points outside the bundle ({line}); make it relative to ${{pcfiledir}}, as the recipes from `hrx-bundle init` do"
        ));
    }
    Ok(())
}
