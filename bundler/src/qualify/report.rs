//! The files that a run leaves: the raw pairs, the Markdown tables and the plot.

use std::path::Path;

use hrx_tools::terminal;

use super::analysis::{Analysis, Finding, Judgement, Verdict};
use super::measure::{DISPATCHES, PAIRS, WARM_UPS};
use super::record::{Comparison, Record, Required, Role, Standing};
use super::statistics::{Interval, RESAMPLES};
use crate::disk::files;

pub const PAIRS_FILE: &str = "pairs.json";
const REPORT_FILE: &str = "report.md";
const PLOT_FILE: &str = "intervals.svg";

/// Writes the three files into `directory`, and gives the Markdown.
pub fn write(
    directory: &Path,
    record: &Record,
    analysis: &Analysis,
) -> hrx_install::Result<String> {
    let json = serde_json::to_string(record).expect("a record has strings for keys");
    files::write(&directory.join(PAIRS_FILE), (json + "\n").as_bytes())?;
    let mut markdown = markdown(record, analysis);
    let shown = markdown.clone();
    match super::plot::draw(analysis) {
        Some(svg) => {
            files::write(&directory.join(PLOT_FILE), svg.as_bytes())?;
            markdown += &format!("\n![The intervals]({PLOT_FILE})\n");
        }
        None => files::remove(&directory.join(PLOT_FILE))?,
    }
    files::write(&directory.join(REPORT_FILE), markdown.as_bytes())?;
    Ok(shown)
}

/// Text that stays on its line and in its cell, and is not taken for markup.
fn escape(text: impl std::fmt::Display) -> String {
    let mut safe = String::new();
    for c in terminal::plain(text).chars() {
        safe.extend(r"\|<>[]*`&".contains(c).then_some('\\'));
        safe.push(if c == '\n' { ' ' } else { c });
    }
    safe
}

fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = rows.map(|cells| format!("| {} |\n", cells.map(escape).join(" | ")));
    format!("| {} |\n|{}\n{}", headings.join(" | "), "---|".repeat(N), rows.collect::<String>())
}

fn markdown(record: &Record, analysis: &Analysis) -> String {
    let mut parts =
        vec![format!("# Qualification\n\n**{}.**\n", escape(&analysis.summary)), setting(record)];
    for (comparison, judgement) in record.comparisons.iter().zip(&analysis.comparisons) {
        parts.push(section(comparison, judgement));
    }
    if !record.required.is_empty() {
        let row = |Required { patch, case, standing, detail }: &Required| {
            let standing = match standing {
                Standing::Needed => "needed",
                Standing::CanRetire => "can retire",
                Standing::Broken => "its case fails with it too",
                Standing::NotChecked => "not checked",
            };
            [patch.file.clone(), case.clone().unwrap_or_default(), standing.into(), detail.clone()]
        };
        let rows = table(["Patch", "Case", "Standing", "Because"], record.required.iter().map(row));
        parts.push(format!("## Required patches\n\n{rows}"));
    }
    parts.join("\n")
}

/// Where it ran, and how.
fn setting(record: &Record) -> String {
    let mut lines = Vec::new();
    if let Some(device) = &record.device {
        let [name, kind, target, driver] =
            ["name", "kind", "target", "driver"].map(|key| device[key].as_str().unwrap_or("?"));
        let clock = if device["timestamps"] == true { "its own clock" } else { "the host's clock" };
        let notes =
            device["notes"].as_array().into_iter().flatten().filter_map(|note| note.as_str());
        let notes: String = notes.map(|note| format!("; {note}")).collect();
        lines.push(format!("Device: {name} ({kind}, {target}, {driver}), timed by {clock}{notes}"));
    }
    let host = &record.host;
    lines.push(format!(
        "Host: {}, {} processors, Linux {}; hrx-bundle {}; {}",
        host.processor, host.processors, host.linux, host.hrx, host.time
    ));
    if !record.comparisons.is_empty() {
        lines.push(format!(
            "Method: {PAIRS} alternating pairs after {WARM_UPS} warm-ups, {DISPATCHES} dependent dispatches a graph. \
            A gain is the share of time saved, with its 95% interval from {RESAMPLES} resamples"
        ));
    }
    if !record.only.is_empty() {
        lines.push(format!("Only part of the corpus was run: {}", record.only.join(", ")));
    }
    lines.iter().map(|line| format!("- {}.\n", escape(line))).collect()
}

fn section(comparison: &Comparison, judgement: &Judgement) -> String {
    let decision = match (judgement.role, judgement.verdict) {
        (Role::Alone, Verdict::Gain) => "Keep".into(),
        _ if judgement.needed_by().is_some() => "Make required".into(),
        (Role::Alone, _) if judgement.decides() => "Drop".into(),
        (_, verdict) => format!("Verdict: {verdict}"),
    };
    let arms = [("Baseline", &comparison.baseline), ("Candidate", &comparison.candidate)];
    let arms = arms.into_iter().filter_map(|(label, arm)| {
        let arm = arm.as_ref()?;
        Some(format!(" {label}: {}, compiler {:.12}.", escape(&arm.name), arm.compiler.digest))
    });
    let row = |row: &Finding| {
        let time = |arm: usize| {
            row.medians.map(|both| format!("{:.1}", both[arm] as f64 / 1e3 / DISPATCHES as f64))
        };
        let show = |interval: Option<Interval>| interval.map(|interval| interval.to_string());
        let note = row.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        let verdict = Some(format!("{}{note}", row.verdict));
        [
            Some(row.name()),
            time(0),
            time(1),
            show(row.interval),
            show(row.repeat),
            show(row.control),
            verdict,
        ]
        .map(Option::unwrap_or_default)
    };
    let headings =
        ["Case", "Baseline, µs", "Candidate, µs", "Gain", "Repeated", "Control", "Verdict"];
    format!(
        "## {}\n\n**{decision}**: {}.{}\n\n{}",
        escape(&judgement.title),
        escape(&judgement.reason),
        arms.collect::<String>(),
        table(headings, judgement.rows.iter().map(row))
    )
}
