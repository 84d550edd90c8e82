//! `hrx report`.

use std::collections::BTreeMap;
use std::error::Error;
use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use hrx::exec::{self, Format, Report};
use hrx_install::text;
use hrx_tools::terminal::{self, Outcome};
use serde::Serialize;
use serde_json::{Value, json};

use super::packet::Packet;
use crate::Context;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show how a kernel is called and what it uses
    #[command(after_help = "Example:\n  hrx report show matmul.json\n  hrx report show matmul.spv")]
    Show {
        /// A report from `hrx compile --report`, a file from `hrx report capture`, or compiled code
        file: PathBuf,
        /// Print only a capture's native listing
        #[arg(long, conflicts_with = "json")]
        listing: bool,
        #[command(flatten)]
        flags: Flags,
    },
    /// Show what differs between two kernels
    ///
    /// Where either is a capture, their resources and instruction mixes are shown in full.
    #[command(
        after_help = "Examples:\n  hrx report diff before.json after.json\n  hrx report diff radv.json matmul.hsaco"
    )]
    Diff {
        /// A report, a capture, or compiled code
        before: PathBuf,
        /// Another
        after: PathBuf,
        #[command(flatten)]
        flags: Flags,
    },
    Capture(Box<super::capture::Args>),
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

#[derive(Debug, thiserror::Error)]
#[error("{} holds no listing\nhint: `hrx report capture` takes one from RADV", .0.display())]
struct NoListing(PathBuf);

/// What a file says of a kernel.
#[derive(Serialize)]
#[serde(untagged)]
enum Subject {
    Report(Box<Report>),
    Packet(Box<Packet>),
}

impl Subject {
    fn rows(&self) -> Vec<(String, String)> {
        match self {
            Self::Report(report) => rows(report),
            Self::Packet(packet) => packet.rows(),
        }
    }

    /// Each value of the compiler's own report.
    fn details(&self) -> Vec<(String, String)> {
        match self {
            Self::Report(report) => leaves("details", &json!(report.details)),
            Self::Packet(_) => Vec::new(),
        }
    }

    /// Each value of the file.
    fn fields(&self) -> Vec<(String, String)> {
        leaves("report", &json!(self))
    }
}

/// The values in a JSON document, each under its path, such as `details.passes.0.name`.
fn leaves(path: &str, value: &Value) -> Vec<(String, String)> {
    let below = |key: &dyn Display, value| leaves(&format!("{path}.{key}"), value);
    match value {
        Value::Object(map) if !map.is_empty() => {
            map.iter().flat_map(|(key, value)| below(key, value)).collect()
        }
        Value::Array(list) if !list.is_empty() => {
            list.iter().enumerate().flat_map(|(index, value)| below(&index, value)).collect()
        }
        Value::Null if !path.contains('.') => Vec::new(),
        value => vec![(path.to_owned(), value.to_string())],
    }
}

#[derive(Serialize)]
struct Change<'a> {
    field: &'a str,
    before: Option<&'a str>,
    after: Option<&'a str>,
}

pub fn run(command: Command, context: &Context) -> Outcome {
    match command {
        Command::Capture(args) => return super::capture::run(*args, context),
        Command::Show { file, listing, flags } => match read(&file, &flags)? {
            Subject::Packet(packet) if listing => {
                terminal::out(packet.listing.ok_or(NoListing(file))?.text.trim_end())
            }
            _ if listing => return Err(NoListing(file).into()),
            report if flags.json => terminal::json(&report),
            report => table(report.rows().into_iter().map(<[_; 2]>::from).collect()),
        },
        Command::Diff { before, after, flags } => {
            let sides = [read(&before, &flags)?, read(&after, &flags)?];
            let in_full = sides.iter().any(|side| matches!(side, Subject::Packet(_)));
            let [mut old, mut new] = sides.each_ref().map(Subject::rows);
            if !in_full {
                old.extend(sides[0].details());
                new.extend(sides[1].details());
            }
            let mut changes = pairs(&old, &new);
            changes.retain(|change| change.is_shown(in_full));
            // What no row shows, such as the end of a digest, is a difference all the same.
            let [old, new] = sides.each_ref().map(Subject::fields);
            if changes.is_empty() {
                changes = pairs(&old, &new);
                changes.retain(|change| change.before != change.after);
            }
            if flags.json {
                terminal::json(&json!({ "format": 1, "changes": changes }));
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

fn read(path: &Path, flags: &Flags) -> Result<Subject, Box<dyn Error>> {
    let bytes = super::read(path)?;
    // Code is told apart first: a library's may be 100 MB, which is slow to try as text.
    let report = if Format::detect(&bytes).is_some() {
        Report::from_code(&bytes, flags.entry.as_deref())
    } else if let Some(packet) = Packet::parse(path, &bytes)? {
        return Ok(Subject::Packet(packet.into()));
    } else {
        Report::from_json(&text::decode(&bytes).unwrap_or_default())
    };
    Ok(Subject::Report(report.map_err(|source| Unusable { path: path.into(), source })?.into()))
}

/// A report as fields and their values, in the order that they are shown.
pub fn rows(report: &Report) -> Vec<(String, String)> {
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

fn pairs<'a>(before: &'a [(String, String)], after: &'a [(String, String)]) -> Vec<Change<'a>> {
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
        .collect()
}

impl Change<'_> {
    /// Beside a capture, what the two sides cost is shown even where it is equal, and how they are
    /// called is left out.
    fn is_shown(&self, in_full: bool) -> bool {
        match self.field.split(' ').next() {
            Some("resource" | "instructions") if in_full => true,
            Some("argument") if in_full => false,
            _ => self.before != self.after,
        }
    }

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
