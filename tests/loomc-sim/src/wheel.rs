//! The real Loom compiler, inside the executable of AMD's wheel `hrx-solutions`.
//!
//! That executable has no linker to call, and its Loom is older than the one that the `native`
//! recipe pins. So a kernel is handed over as one module in the older spelling: the definitions
//! that it needs, with a value for each configuration name.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;
use std::process::Command;

use crate::text::{Note, Place, Severity};

/// Where `ci/wheels` unpacks the wheels.
pub fn directory() -> &'static Path {
    let directory = Path::new(env!("WHEELS"));
    assert!(directory.is_dir(), "{} is missing: run `ci/wheels`", directory.display());
    directory
}

/// A top-level operation, with the lines that follow it.
struct Item<'a> {
    file: &'a str,
    line: u32,
    lines: Vec<&'a str>,
}

/// The symbols that a line names.
fn symbols(line: &str) -> impl Iterator<Item = &str> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_.$".contains(c);
    let code = line.split("//").next().unwrap();
    code.split('@').skip(1).map(move |rest| rest.split(|c| !is_name(c)).next().unwrap())
}

impl<'a> Item<'a> {
    fn operation(&self) -> &'a str {
        self.lines[0].split([' ', '<']).next().unwrap()
    }

    /// The symbol that it defines or declares. For a template, that is the one which it implements.
    fn name(&self) -> &'a str {
        let has_target = self.lines[0].split('@').next().unwrap().ends_with("target(");
        symbols(self.lines[0]).nth(has_target.into()).unwrap_or_default()
    }

    fn is_declaration(&self) -> bool {
        self.operation().ends_with(".decl")
    }
}

/// The items that `root` needs, in their order. A definition replaces its declarations.
fn link<'a>(files: &[(&'a str, &'a str)], root: &'a str) -> Vec<Item<'a>> {
    let mut items: Vec<Item> = Vec::new();
    for (file, text) in files {
        for (line, text) in (1..).zip(text.lines()) {
            match items.last_mut().filter(|item| item.file == *file) {
                _ if text.starts_with(|c: char| c.is_ascii_lowercase()) => {
                    items.push(Item { file, line, lines: vec![text] })
                }
                Some(item) => item.lines.push(text),
                None => {}
            }
        }
    }
    let mut by_name = BTreeMap::<_, Vec<_>>::new();
    for (index, item) in items.iter().enumerate() {
        by_name.entry(item.name()).or_default().push(index);
    }
    let (mut kept, mut pending) = (BTreeSet::new(), vec![root]);
    while let Some(name) = pending.pop() {
        let Some(named) = by_name.remove(name) else { continue };
        let (declared, mut chosen): (Vec<_>, Vec<_>) =
            named.into_iter().partition(|index| items[*index].is_declaration());
        if chosen.first().is_none_or(|index| items[*index].operation() == "template.def") {
            chosen.extend(declared.first());
        }
        for index in chosen {
            kept.insert(index);
            pending.extend(items[index].lines.iter().flat_map(|line| symbols(line)));
        }
    }
    let items = items.into_iter().enumerate();
    items.filter(|(index, _)| kept.contains(index)).map(|(_, item)| item).collect()
}

/// A line as the older Loom wants it.
fn respell(line: &str, values: &BTreeMap<String, String>) -> String {
    if let Some(rest) = line.strip_prefix("config.decl @")
        && let Some((name, declared)) = rest.split_once(" : ")
        && let Some(value) = values.get(name)
    {
        let kind = declared.trim_start_matches("%value: ").split(' ').next().unwrap();
        return format!("config.def @{name} = {value} : {kind}");
    }
    line.replace("multiple_of(", "mul(")
}

/// Compiles the kernel `root` of some named files. Gives its code object, if it compiled, and
/// Loom's diagnostics. `start` is where to report one that has no place.
pub(crate) fn compile(
    files: &[(&str, &str)],
    root: &str,
    start: &Place,
    values: &BTreeMap<String, String>,
    target: &str,
) -> (Option<Vec<u8>>, Vec<Note>) {
    let (mut module, mut origins) = (tempfile::tempfile().unwrap(), Vec::new());
    let mut text = String::new();
    for item in link(files, root) {
        for (number, line) in (item.line..).zip(item.lines) {
            text += &(respell(line, values) + "\n");
            origins.push((item.file, number));
        }
    }
    module.write_all(text.as_bytes()).unwrap();
    let output = Command::new(directory().join("hrx_solutions/_native/bin/loom-text-server"))
        .env("LD_PRELOAD", concat!(env!("OUT_DIR"), "/shim.so"))
        .args([root, target])
        .stdin(module)
        .output()
        .expect("the wheel's executable starts");

    let (log, failed) = (String::from_utf8_lossy(&output.stderr), !output.status.success());
    let note = |line: &str| {
        let [number, column, code, message] =
            line.strip_prefix("module:")?.splitn(4, ':').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let (file, line) = *origins.get(number.parse::<usize>().ok()?.checked_sub(1)?)?;
        let place = Place { file: file.into(), line, column: column.parse().ok()? };
        let severity = if failed { Severity::Error } else { Severity::Warning };
        Some(Note { severity, ..Note::error(code.trim(), message.trim().into(), &place) })
    };
    let mut notes: Vec<_> = log.lines().filter_map(note).collect();
    if failed && notes.is_empty() {
        notes.push(Note::error("WHEEL/1", format!("{}: {}", output.status, log.trim()), start));
    }
    ((!failed).then_some(output.stdout), notes)
}
