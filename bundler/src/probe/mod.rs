//! Makes a stage's capability table, and holds its waivers and its corpus to it.

mod format;
pub mod subject;
pub mod worker;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use hrx_exec::api::capability::{self, Cell, Feature, Table, Waiver};
use hrx_exec::{CompilerId, Error};
use hrx_install::digest::hash_file;
use hrx_install::error::IoContext;
use hrx_tools::corpus::Corpus;

pub use self::format::Probes;
use self::subject::SubjectError;
use crate::stage::Description;

#[derive(Debug, thiserror::Error)]
pub enum ProbeError {
    #[error("{} has the feature `{name}` twice\nhint: give each feature its own name", path.display())]
    Duplicate { path: PathBuf, name: String },
    #[error(
        "the stage has probes, and no library with the role `compiler`\nhint: give the compiler that role in the recipe, or leave probes.toml out"
    )]
    NoCompiler,
    #[error(
        "the compiler could not be probed:\n{output}\nhint: `hrx-bundle probe STAGE` tries it on this machine; `build` does so in the image"
    )]
    Worker { output: String },
}

impl crate::error::UserError for ProbeError {}

/// The ABI and digest of a stage's compiler, which is not loaded.
pub fn compiler(stage: &Path) -> crate::Result<CompilerId> {
    let description =
        Description::read(stage)?.ok_or_else(|| SubjectError::NoStage(stage.into()))?;
    let mut libraries = description.libraries.into_iter();
    let library = libraries.find(|library| library.role.as_deref() == Some("compiler"));
    let library = library.ok_or(ProbeError::NoCompiler)?;
    Ok(hrx_exec::artifact::compiler_id(
        library.abi.unwrap_or_default(),
        hash_file(&stage.join(library.path))?,
    ))
}

/// Has `start` run workers until `journal` is complete. It gives what a worker that failed printed.
pub fn table(
    stage: &Path,
    probes: &Probes,
    journal: &Path,
    mut start: impl FnMut() -> crate::Result<Result<(), String>>,
) -> crate::Result<Table> {
    let compiler = compiler(stage)?;
    let mut noted = 0;
    while let Err(output) = start()? {
        log::debug!("the process that probes the compiler failed: {}", output.trim_end());
        if std::mem::replace(&mut noted, worker::read(journal).len()) == noted {
            return Err(ProbeError::Worker { output: output.trim_end().to_owned() }.into());
        }
    }
    let mut cells = worker::read(journal);
    let row = |feature: &format::Feature| {
        let name = feature.name.to_string();
        let targets = probes.targets.iter().map(ToString::to_string).filter_map(|target| {
            cells.remove(&(name.clone(), target.clone())).map(|cell| (target, cell))
        });
        let words = feature.words.iter().map(ToString::to_string).collect();
        let row = Feature { words, options: feature.options.clone(), targets: targets.collect() };
        (name, row)
    };
    let waiver = |waiver: &format::Waiver| Waiver {
        feature: waiver.feature.to_string(),
        target: waiver.target.to_string(),
        reason: waiver.reason.to_string(),
    };
    Ok(Table {
        schema: capability::SCHEMA,
        compiler,
        features: probes.features.iter().map(row).collect(),
        waivers: probes.waivers.iter().map(waiver).collect(),
    })
}

/// Probes with this machine's own system libraries, outside any container.
pub fn on_host(stage: &Path, probes: &Probes) -> crate::Result<Table> {
    let scratch = crate::disk::files::temporary_dir(&std::env::temp_dir(), "hrx-probe-")?;
    let (journal, program) = (scratch.path().join("journal"), own_program()?);
    table(stage, probes, &journal, || {
        let mut command = Command::new(&program);
        command.args([worker::COMMAND, "--"]).args([stage, &journal]).stdin(Stdio::null());
        let ended = command.output().doing("start", &program)?;
        let output = format!("{}\n{}", ended.status, String::from_utf8_lossy(&ended.stderr));
        Ok(if ended.status.success() { Ok(()) } else { Err(output) })
    })
}

/// The file of `hrx-bundle` itself.
pub fn own_program() -> hrx_install::Result<PathBuf> {
    std::env::current_exe().doing("find", "/proc/self/exe".as_ref())
}

/// The table as a bundle holds it.
pub fn to_bytes(table: &Table) -> Vec<u8> {
    let json = serde_json::to_string_pretty(table).expect("a table has strings for keys");
    (json + "\n").into_bytes()
}

/// Each waiver whose cell is not negative, and each negative that the corpus needs and that has no
/// waiver.
pub fn faults(stage: &Path, table: &Table) -> crate::Result<BTreeSet<String>> {
    let mut faults = BTreeSet::new();
    for Waiver { feature, target, .. } in &table.waivers {
        let state = match table.cell(feature, target) {
            Some(Cell::Unsupported { .. }) => continue,
            Some(Cell::Supported) => "is supported",
            Some(Cell::NotMeasured { .. }) => "was not measured",
            None => "is not in the table",
        };
        faults.insert(format!("the waiver for {feature} on {target} is stale: that cell {state}"));
    }
    let probed: BTreeSet<_> = table.features.values().flat_map(|row| row.targets.keys()).collect();
    for case in Corpus::in_directory(stage)?.iter().flat_map(Corpus::cases) {
        let is_for =
            |target: &&&String| case.targets().is_empty() || case.targets().contains(target);
        for target in probed.iter().filter(is_for) {
            let request = match case.request(target) {
                // The file holds compiled code.
                Err(Error::InvalidSource { .. }) => break,
                request => request?,
            };
            let unwaived = table.negatives(&request).filter(|it| it.certain && it.waiver.is_none());
            faults.extend(unwaived.map(|negative| {
                format!(
                    "the corpus's {} needs {} on {target}, which is unsupported and has no waiver",
                    case.kernel(),
                    negative.feature
                )
            }));
        }
    }
    Ok(faults)
}
