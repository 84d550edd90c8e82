//! The kernels that a bundle carries, as its `corpus.toml` says to compile and launch them.
//!
//! What the file says about testing them is left to the commands. `docs/corpus.md` has the format.

mod expression;
mod instance;
mod variant;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use serde::Deserialize;

pub use self::instance::{Instance, Shape};
pub use self::variant::Variant;
use crate::error::{Error, Result};

/// Where a bundle keeps its kernels.
pub const DIRECTORY: &str = "share/corpus";
/// The file in [`DIRECTORY`] that lists them.
pub const INDEX: &str = "corpus.toml";
const SCHEMA: u32 = 1;
const MAX_INDEX_BYTES: u64 = 1 << 20;

/// A directory of kernels.
#[derive(Debug)]
pub struct Catalog {
    /// The path of its `corpus.toml`.
    pub index: PathBuf,
    /// Its kernels, in the file's order.
    pub entries: Vec<Entry>,
    /// The dimensions of each operation that applications may select.
    operations: BTreeMap<String, Vec<String>>,
}

/// One kernel of a [`Catalog`].
#[derive(Debug, Deserialize)]
pub struct Entry {
    /// What commands call it.
    pub name: String,
    /// The operation of which it is a variant, if applications may select it.
    pub operation: Option<String>,
    /// The targets that it is for. With none, it is for any.
    #[serde(default)]
    pub targets: Vec<String>,
    /// Its name in a file that holds several.
    pub entry: Option<String>,
    source: PathBuf,
    #[serde(default)]
    constants: BTreeMap<String, String>,
    #[serde(default)]
    options: BTreeMap<String, String>,
    grid: Option<Vec<String>>,
    workgroup: Option<[u32; 3]>,
    #[serde(default)]
    features: Vec<String>,
    matrix: Option<MatrixUse>,
    #[serde(default)]
    supports: Vec<String>,
    /// Where it is faster than the later variants of its operation.
    #[serde(default)]
    best_if: Vec<String>,
    /// The keys that are about testing it.
    #[serde(flatten)]
    pub rest: toml::Table,
}

/// The cooperative matrices that a kernel multiplies.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct MatrixUse {
    inputs: String,
    /// Each type of accumulator that the kernel declares.
    accumulators: Vec<String>,
    /// Absent where a subgroup holds the matrices.
    workgroup_threads: Option<u32>,
}

/// Reads one of a catalog's files.
fn read(path: &Path, what: &'static str, limit: u64) -> Result<Vec<u8>> {
    fs::metadata(path).map_err(|source| Error::read(path, source))?;
    Ok(hrx_install::files::read_limited(path, what, limit)?)
}

impl Catalog {
    /// The catalog of the bundle or stage at `root`, if it has one.
    pub fn in_directory(root: &Path) -> Result<Option<Self>> {
        let directory = root.join(DIRECTORY);
        directory.join(INDEX).exists().then(|| Self::read(&directory)).transpose()
    }

    /// Reads the `corpus.toml` in `directory`.
    pub fn read(directory: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Index<Kernel> {
            schema: u32,
            #[serde(default = "Vec::new")]
            kernel: Vec<Kernel>,
            #[serde(default)]
            operations: BTreeMap<String, Vec<String>>,
        }
        let index = directory.join(INDEX);
        let bytes = read(&index, "a corpus's index", MAX_INDEX_BYTES)?;
        let invalid = |reason: String| Error::invalid_corpus(&index, reason);
        let text =
            hrx_install::text::decode(&bytes).ok_or_else(|| invalid("it is not text".into()))?;
        let text = hrx_install::text::plain(&text);
        let malformed = |error: toml::de::Error| invalid(error.to_string().trim_end().into());
        let Index::<toml::Table> { schema, .. } = toml::from_str(&text).map_err(malformed)?;
        if schema != SCHEMA {
            return Err(invalid(format!("it has schema {schema}, and this hrx reads {SCHEMA}")));
        }
        let Index { kernel: entries, operations, .. } = toml::from_str(&text).map_err(malformed)?;
        Ok(Self { index, entries, operations })
    }
}
