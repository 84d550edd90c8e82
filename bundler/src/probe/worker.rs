//! The process that loads the compiler. It notes each cell in a journal before and after, so that
//! when a kernel crashes or hangs the compiler, the next process goes on from there.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use hrx_exec::api::capability::Cell;
use hrx_exec::api::compile::CompilerExt;
use hrx_exec::{Compiler, Error, Request, Severity};
use hrx_install::error::IoContext;
use hrx_tools::watchdog;

use super::format::Probes;
use super::subject;

/// The hidden command that the worker runs.
pub const COMMAND: &str = "__probe";
const COMPILE_LIMIT: Duration = Duration::from_secs(120);
/// The row of the kernel that needs nothing.
const PLAIN: &str = "";

/// Cells by feature and target.
pub type Cells = BTreeMap<(String, String), Cell>;

/// The cells in a journal. A later line replaces an earlier one.
pub fn read(journal: &Path) -> Cells {
    let text = fs::read_to_string(journal).unwrap_or_default();
    text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}

/// Measures the cells that `journal` lacks.
pub fn run(stage: &Path, journal: &Path) -> crate::Result<()> {
    let Some(probes) = Probes::read(stage)? else { return Ok(()) };
    let compiler = Compiler::bare(&subject::stage(stage)?.library("compiler")?)?;
    let known = read(journal);
    let mut file =
        File::options().append(true).create(true).open(journal).doing("create", journal)?;
    let mut cell = |feature: &str, target: &str, measure: &dyn Fn() -> Cell| {
        let key = (feature.to_owned(), target.to_owned());
        if let Some(cell) = known.get(&key) {
            return Ok(cell.clone());
        }
        let mut note = |cell: Cell| {
            let line = format!("{}\n", serde_json::json!([key, cell]));
            file.write_all(line.as_bytes()).doing("write", journal).map(|()| cell)
        };
        note(unmeasured("the compiler crashed or hung"))?;
        note(measure())
    };
    for target in &probes.targets {
        let request = probes.request(None, target)?;
        let plain = cell(PLAIN, target, &|| compile(&compiler, &request))?;
        for feature in &probes.features {
            let request = probes.request(Some(feature), target)?;
            let suits = feature.targets.as_ref().is_none_or(|targets| targets.contains(target));
            cell(&feature.name, target, &|| match &plain {
                _ if !suits => unmeasured("it has no kernel for this target"),
                Cell::Supported => compile(&compiler, &request),
                Cell::Unsupported { message: why } | Cell::NotMeasured { reason: why } => {
                    unmeasured(format!("even the plain kernel fails: {why}"))
                }
            })?;
        }
    }
    Ok(())
}

fn unmeasured(reason: impl Into<String>) -> Cell {
    Cell::NotMeasured { reason: reason.into() }
}

fn compile(compiler: &Compiler, request: &Request) -> Cell {
    match watchdog::within(COMPILE_LIMIT, || compiler.compile(request)) {
        Ok(_) => Cell::Supported,
        // The first error is the cause. Its file is left out, for that names this machine.
        Err(Error::Compile { diagnostics, .. }) => {
            match diagnostics.into_iter().find(|each| each.severity == Severity::Error) {
                Some(first) => Cell::Unsupported { message: first.message },
                None => unmeasured("the compiler gave neither code nor a reason"),
            }
        }
        Err(error @ Error::Unsupported { .. }) => Cell::Unsupported { message: error.message() },
        Err(error) => unmeasured(error.message()),
    }
}
