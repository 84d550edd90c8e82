//! `hrx-bundle probe`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::process::ExitCode;

use hrx_exec::api::capability::{self, Cell, Table};
use hrx_tools::terminal::{self, NOTHING_CHECKED, Outcome};

use crate::disk::files;
use crate::probe::{self, Probes, subject};

/// Compile one small kernel for each feature and target, and write the stage's capability table
///
/// `build` does this too. Exits 1 if a kernel of the corpus needs a feature that cannot be compiled
/// and no waiver excuses that, or if a waiver excuses a feature that now compiles. Exits 3 if nothing
/// could be measured.
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  hrx-bundle probe stage\n  hrx-bundle probe \"$(hrx path)\" --check"
)]
pub struct Args {
    /// A stage, or with --check an installed bundle's directory
    stage: PathBuf,
    /// Write nothing, and also fail if the table that is there is not the one measured
    #[arg(long)]
    check: bool,
    /// Print the table as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct WorkerArgs {
    stage: PathBuf,
    journal: PathBuf,
}

pub fn work(args: WorkerArgs) -> Outcome {
    // The command that started this one quotes the message, and adds a hint of its own.
    probe::worker::run(&args.stage, &args.journal).map_err(|error| error.message())?;
    Ok(ExitCode::SUCCESS)
}

pub fn run(Args { stage, check, json }: Args) -> Outcome {
    subject::stage(&stage)?;
    let Some(probes) = Probes::read(&stage)? else {
        return nothing(format!("the stage has no {}", Probes::file().display()));
    };
    let table = {
        let _spinner = terminal::spinner("Probing the compiler");
        probe::on_host(&stage, &probes)?
    };
    match json {
        true => terminal::json(&table),
        false => show(&table),
    }
    let mut faults = probe::faults(&stage, &table)?;
    if !check {
        files::write(&stage.join(capability::FILE), &probe::to_bytes(&table))?;
    } else if Table::read(&stage, &table.compiler)?.as_ref() != Some(&table) {
        faults.insert(format!("{} is missing or out of date", capability::FILE));
    }
    if !faults.is_empty() {
        let faults = Vec::from_iter(faults).join("\n       ");
        terminal::error(format_args!(
            "{faults}\nhint: mend the waivers in probes.toml or the kernels' `targets`, and build again"
        ));
        return Ok(ExitCode::FAILURE);
    }
    let mut cells = table.features.values().flat_map(|row| row.targets.values());
    match cells.all(|cell| matches!(cell, Cell::NotMeasured { .. })) {
        true => nothing("no kernel reached the compiler".into()),
        false => Ok(ExitCode::SUCCESS),
    }
}

fn nothing(why: String) -> Outcome {
    terminal::error(format_args!(
        "nothing was measured: {why}\nhint: give the corpus a probes.toml whose plain kernel compiles"
    ));
    Ok(ExitCode::from(NOTHING_CHECKED))
}

/// The grid, and below it the reason for each cell that is not a yes.
fn show(table: &Table) {
    let targets: BTreeSet<_> = table.features.values().flat_map(|row| row.targets.keys()).collect();
    let width = table.features.keys().map(String::len).max().unwrap_or(0);
    let line = |name: &str, cells: Vec<&str>| {
        let cells = cells
            .iter()
            .zip(&targets)
            .map(|(cell, target)| format!("  {cell:0$}", target.len().max(7)));
        terminal::out(format!("{name:width$}{}", cells.collect::<String>()).trim_end());
    };
    line("", targets.iter().map(|target| target.as_str()).collect());
    let mut notes = BTreeMap::<_, Vec<&str>>::new();
    for (name, row) in &table.features {
        let word = |(target, cell): (_, &Cell)| {
            let target: &String = target;
            let (word, why) = match (cell, table.waiver(name, target)) {
                (Cell::Supported, _) => return "yes",
                (Cell::Unsupported { message }, None) => ("no", message.clone()),
                (Cell::Unsupported { message }, Some(reason)) => {
                    ("waived", format!("{message} (waived: {reason})"))
                }
                (Cell::NotMeasured { reason }, _) => ("?", format!("not measured: {reason}")),
            };
            notes.entry((name, why)).or_default().push(target);
            word
        };
        line(name, row.targets.iter().map(word).collect());
    }
    if !notes.is_empty() {
        terminal::out("");
    }
    for ((name, why), places) in notes {
        let places =
            if places.len() == targets.len() { "every target".into() } else { places.join(", ") };
        terminal::out(format_args!("{name} on {places}: {why}"));
    }
}
