//! `pairs.json`: everything that was measured, and nothing that was worked out from it.

use std::fs;
use std::path::Path;

use hrx_exec::CompilerId;
use hrx_install::Digest;
use hrx_install::files::read_limited;
use hrx_install::text;
use serde::{Deserialize, Serialize};

use super::QualifyError;
use super::statistics::Pair;

const SCHEMA: u32 = 1;
const MAX_BYTES: u64 = 64 << 20;
/// A bootstrap of fewer pairs gives intervals that are much too narrow.
const PAIRS_ALLOWED: std::ops::RangeInclusive<usize> = 20..=1000;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The version of this format. Within it, unknown fields are ignored.
    pub schema: u32,
    pub host: Host,
    /// The device, as the runtime describes it.
    pub device: Option<serde_json::Value>,
    /// The names that narrowed the corpus, if any did.
    pub only: Vec<String>,
    /// Why the measuring could not start.
    pub obstacle: Option<String>,
    pub comparisons: Vec<Comparison>,
    pub required: Vec<Required>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub hrx: String,
    pub linux: String,
    pub processor: String,
    pub processors: usize,
    pub time: String,
}

/// Two compilers, on every case.
#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub role: Role,
    /// The optional patches that the candidate has.
    #[serde(default)]
    pub patches: Vec<PatchName>,
    pub baseline: Option<Identity>,
    pub candidate: Option<Identity>,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Two bundles that the user named.
    Bundles,
    /// One optional patch, against the required ones only.
    Alone,
    /// Every optional patch.
    Together,
    /// Those that were kept, timed afresh.
    Retained,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct PatchName {
    pub component: String,
    pub file: String,
}

#[derive(Serialize, Deserialize)]
pub struct Identity {
    pub name: String,
    /// The digest of a release's manifest. A stage has none.
    pub bundle: Option<Digest>,
    pub compiler: CompilerId,
}

/// One case in one processor mode.
#[derive(Serialize, Deserialize)]
pub struct Row {
    pub case: String,
    pub mode: String,
    #[serde(flatten)]
    pub result: Measurement,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "status", rename_all = "kebab-case")]
pub enum Measurement {
    Timed {
        /// The digests of each arm's code with its grid.
        artifacts: [Digest; 2],
        /// The baseline against itself.
        control: Vec<Pair>,
        pairs: Vec<Pair>,
        /// A second series, taken where the first shows a gain.
        repeat: Option<Vec<Pair>>,
    },
    /// Why each arm did not compile, run or give the right answer.
    Failed {
        baseline: Option<String>,
        candidate: Option<String>,
    },
    Skipped {
        reason: String,
    },
}

/// Whether a required patch is still needed.
#[derive(Serialize, Deserialize)]
pub struct Required {
    #[serde(flatten)]
    pub patch: PatchName,
    pub case: Option<String>,
    pub standing: Standing,
    pub detail: String,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Standing {
    /// Its case fails without it.
    Needed,
    CanRetire,
    /// Its case fails with it too.
    Broken,
    NotChecked,
}

impl Record {
    /// An empty record of this machine.
    pub fn new() -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default();
        let processors = read("/proc/cpuinfo");
        let model =
            processors.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
        let host = Host {
            hrx: env!("CARGO_PKG_VERSION").into(),
            linux: read("/proc/sys/kernel/osrelease").trim().into(),
            processor: model.map_or(std::env::consts::ARCH, |(_, name)| name.trim()).into(),
            processors: std::thread::available_parallelism().map_or(0, Into::into),
            time: format!("{:.0}", jiff::Timestamp::now()),
        };
        Self { schema: SCHEMA, host, ..Self::default() }
    }

    pub fn read(path: &Path) -> crate::Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            schema: u32,
        }
        let invalid = |reason: String| QualifyError::InvalidRecord { path: path.into(), reason };
        let malformed = |error: serde_json::Error| invalid(error.to_string());
        let text =
            text::decode(&read_limited(path, "a file of pairs", MAX_BYTES)?).unwrap_or_default();
        let Versioned { schema } = serde_json::from_str(&text).map_err(malformed)?;
        if schema != SCHEMA {
            return Err(invalid(format!(
                "it has schema {schema}, and this hrx-bundle reads {SCHEMA}"
            ))
            .into());
        }
        let record: Self = serde_json::from_str(&text).map_err(malformed)?;
        for row in record.comparisons.iter().flat_map(|comparison| &comparison.rows) {
            let Measurement::Timed { control, pairs, repeat, .. } = &row.result else { continue };
            let is_usable = |series: &Vec<Pair>| {
                PAIRS_ALLOWED.contains(&series.len()) && !series.as_flattened().contains(&0)
            };
            if ![control, pairs].into_iter().chain(repeat).all(is_usable) {
                let (fewest, most) = PAIRS_ALLOWED.into_inner();
                let rule = format!("{fewest} to {most} pairs of times above zero");
                return Err(invalid(format!("each series of {} must have {rule}", row.case)).into());
            }
        }
        Ok(record)
    }
}

impl Comparison {
    /// What the candidate is.
    pub fn title(&self) -> String {
        let files: Vec<_> = self.patches.iter().map(|patch| patch.file.as_str()).collect();
        match self.role {
            Role::Bundles => "The candidate".into(),
            Role::Alone => files.concat(),
            Role::Together => "All optional patches".into(),
            Role::Retained => format!("The final library, with {}", files.join(", ")),
        }
    }
}
