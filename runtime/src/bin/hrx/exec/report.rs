//! `hrx report`.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use hrx::exec::{self, Artifact, Format, Report};
use hrx::internal::terminal::{self, Outcome};
use hrx::internal::text;
use serde::Serialize;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how a kernel is called and what it uses
    #[command(after_help = "Example:\n  hrx report show matmul.json\n  hrx report show matmul.spv")]
    Show {
        /// A report from `hrx compile --report`, or compiled code
        file: PathBuf,
        #[command(flatten)]
        flags: Flags,
    },
    /// Show what differs between two kernels
    #[command(after_help = "Example:\n  hrx report diff before.json after.json")]
    Diff {
        /// A report, or compiled code
        before: PathBuf,
        /// Another
        after: PathBuf,
        #[command(flatten)]
        flags: Flags,
    },
}

#[derive(clap::Args)]
pub struct Flags {
    /// The kernel's name, where compiled code has several
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{}: {source}", path.display())]
struct Unusable {
    path: PathBuf,
    source: exec::Error,
}

#[derive(Serialize)]
struct Change<'a> {
    field: &'a str,
    before: Option<&'a str>,
    after: Option<&'a str>,
}

pub fn run(command: Command) -> Outcome {
    match command {
        Command::Show { file, flags } => match read(&file, &flags)? {
            report if flags.json => terminal::json(&report),
            report => table(rows(&report).into_iter().map(<[_; 2]>::from).collect()),
        },
        Command::Diff { before, after, flags } => {
            let (old, new) = (rows(&read(&before, &flags)?), rows(&read(&after, &flags)?));
            let changes = changes(&old, &new);
            if flags.json {
                terminal::json(&serde_json::json!({ "changes": changes }));
            } else if changes.is_empty() {
                terminal::out("the reports are the same");
            } else {
                let names = [before, after].map(|path| path.display().to_string());
                let heading = ["", &names[0], &names[1], ""].map(str::to_owned);
                table([heading].into_iter().chain(changes.iter().map(Change::cells)).collect());
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn read(path: &Path, flags: &Flags) -> Result<Report, Box<dyn Error>> {
    let bytes = super::read(path)?;
    let report = match Format::detect(&bytes) {
        Some(_) => Artifact::from_code(bytes, flags.entry.as_deref()).map(|it| it.report().clone()),
        None => Report::from_json(&text::decode(&bytes).unwrap_or_default()),
    };
    Ok(report.map_err(|source| Unusable { path: path.into(), source })?)
}

/// A report as fields and their values, in the order that they are shown.
fn rows(report: &Report) -> Vec<(String, String)> {
    fn each<K: Display, V: Display>(
        group: &str,
        values: impl IntoIterator<Item = (K, V)>,
    ) -> impl Iterator<Item = (String, String)> {
        values.into_iter().map(move |(key, value)| (format!("{group}{key}"), value.to_string()))
    }
    let signature = &report.signature;
    let features: Vec<_> = report.features.iter().map(String::as_str).collect();
    let summary = [
        ("source", report.source.clone()),
        ("entry", Some(signature.entry.clone())),
        ("target", Some(report.target.clone())),
        ("compiler", report.compiler.as_ref().map(|id| format!("{} {:.12}", id.abi, id.digest))),
        ("format", Some(report.format.to_string())),
        ("bytes", Some(report.size.to_string())),
        ("digest", Some(format!("{:.12}", report.digest))),
        ("workgroup", signature.workgroup.map(|[x, y, z]| format!("{x}x{y}x{z}"))),
        ("features", (!features.is_empty()).then(|| features.join(" "))),
    ];
    each("", summary.into_iter().filter_map(|(name, value)| Some((name, value?))))
        .chain(each("argument ", signature.parameters.iter().enumerate()))
        .chain(each("constant ", &report.constants))
        .chain(each("option ", &report.options))
        .chain(each("specialisation ", &report.specialisation))
        .chain(each("resource ", &report.resources))
        .chain(each("instructions ", &report.instructions))
        .chain(each("diagnostic ", report.diagnostics.iter().enumerate()))
        .collect()
}

fn changes<'a>(before: &'a [(String, String)], after: &'a [(String, String)]) -> Vec<Change<'a>> {
    let index = |rows: &'a [(String, String)]| -> BTreeMap<&str, &str> {
        rows.iter().map(|(field, value)| (field.as_str(), value.as_str())).collect()
    };
    let (old, new) = (index(before), index(after));
    let added = after.iter().filter(|(field, _)| !old.contains_key(field.as_str()));
    let fields = before.iter().chain(added).map(|(field, _)| field.as_str());
    fields
        .map(|field| Change {
            field,
            before: old.get(field).copied(),
            after: new.get(field).copied(),
        })
        .filter(|change| change.before != change.after)
        .collect()
}

impl Change<'_> {
    fn cells(&self) -> [String; 4] {
        let number = |value: Option<&str>| value?.parse::<i64>().ok().map(i128::from);
        let both = number(self.before).zip(number(self.after)).filter(|_| self.field != "digest");
        let step = both.map(|(before, after)| format!("{:+}", after - before)).unwrap_or_default();
        let (before, after) = (self.before.unwrap_or("-"), self.after.unwrap_or("-"));
        [self.field, before, after, &step].map(str::to_owned)
    }
}

fn table<const N: usize>(rows: Vec<[String; N]>) {
    // One long value must not push every other row aside.
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count().min(48)).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    for row in &rows {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        terminal::out(cells.collect::<String>().trim_end());
    }
}
