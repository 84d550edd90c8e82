//! Whether one compiler is faster than another, and so whether a patch is worth keeping.
//!
//! [`measure`] fills a [`record::Record`] with raw timings, and [`analysis`] draws every verdict
//! from that alone. [`variants`] builds what a recipe's patches are to be judged by.

pub mod analysis;
pub mod measure;
mod plot;
pub mod record;
pub mod report;
pub mod required;
mod statistics;
pub mod variants;

use std::path::PathBuf;

use hrx_tools::corpus::Corpus;

#[derive(Debug, thiserror::Error)]
pub enum QualifyError {
    #[error("cannot analyse {}: {reason}\nhint: give the pairs.json that `hrx-bundle qualify` wrote", path.display())]
    InvalidRecord { path: PathBuf, reason: String },
    #[error("the corpus has no kernel or case called {name:?}\nhint: choose from {known}")]
    UnknownCase { name: String, known: String },
    #[error(
        "the patch {patch} names the cell {cell:?}, which the capability table lacks\nhint: write `probe:FEATURE/TARGET`, with names that `hrx-bundle probe` shows"
    )]
    UnknownCell { patch: String, cell: String },
    #[error(
        "{} was not built from this recipe with all its patches\nhint: build it again, or leave --built out",
        .0.display()
    )]
    OtherRecipe(PathBuf),
    #[error("cannot build the variant with {variant}: {source}")]
    Variant { variant: String, source: Box<crate::Error> },
}

impl crate::error::UserError for QualifyError {}

impl QualifyError {
    fn unknown_case(name: &str, corpus: &Corpus) -> Self {
        let mut known: Vec<_> = corpus.cases().map(|case| case.kernel().to_owned()).collect();
        known.dedup();
        Self::UnknownCase { name: name.into(), known: known.join(", ") }
    }
}
