//! Results, with the diagnostics and byte sequences that they own.

use std::ptr;

use crate::abi::{self, Allocator, ByteSpan, StringView};
use crate::objects::*;
use crate::text::{Note, Place, Severity};

pub struct Sequence(pub Vec<u8>);
/// Bytes that the client must free. Their address is their handle.
struct Cloned(#[expect(dead_code, reason = "held only to be dropped")] Vec<u8>);
/// A source as a diagnostic names it.
struct Identifier(String);

pub struct Verdict {
    diagnostics: Vec<abi::Diagnostic>,
    artifacts: Vec<abi::Artifact>,
    /// What the diagnostics point to.
    notes: Vec<Note>,
    related: Vec<abi::DiagnosticRelatedLocation>,
}

// SAFETY: its pointers are to what it owns, and nothing changes once it is made.
unsafe impl Send for Verdict {}
// SAFETY: as above.
unsafe impl Sync for Verdict {}

fn range(place: &Place) -> abi::SourceRange {
    abi::SourceRange {
        source: add(Identifier(place.file.clone())) as *const _,
        start_line: place.line,
        start_column: place.column,
        ..Default::default()
    }
}

impl Verdict {
    /// Each output is a kind, a format and its bytes.
    pub fn new(notes: Vec<Note>, outputs: Vec<(u32, &'static str, Vec<u8>)>) -> Self {
        let related = notes.iter().filter_map(|note| note.related.as_ref());
        let related: Vec<_> = related
            .map(|(label, place)| abi::DiagnosticRelatedLocation {
                label: view(label),
                range: range(place),
            })
            .collect();
        let mut unclaimed = related.iter();
        let diagnostic = |note: &Note| abi::Diagnostic {
            severity: note.severity as u32,
            code: view(&note.code),
            message: view(&note.message),
            range: range(&note.place),
            related_locations: note
                .related
                .as_ref()
                .and_then(|_| unclaimed.next())
                .map_or(ptr::null(), ptr::from_ref),
            related_location_count: note.related.iter().count(),
            ..Default::default()
        };
        let artifact = |(kind, format, bytes)| abi::Artifact {
            kind,
            format: view(format),
            contents: add(Sequence(bytes)) as *mut _,
            ..Default::default()
        };
        let diagnostics = notes.iter().map(diagnostic).collect();
        Self { diagnostics, artifacts: outputs.into_iter().map(artifact).collect(), notes, related }
    }

    pub fn succeeded(&self) -> bool {
        self.notes.iter().all(|note| note.severity != Severity::Error)
    }
}

/// Whatever the client did not copy is gone or damaged.
impl Drop for Verdict {
    fn drop(&mut self) {
        let related = self.related.iter().map(|related| related.range);
        for range in self.diagnostics.iter().map(|diagnostic| diagnostic.range).chain(related) {
            answer("a result", (), || release::<Identifier>(range.source as usize));
        }
        for artifact in &self.artifacts {
            answer("a result", (), || release::<Sequence>(artifact.contents as usize));
        }
        self.notes.iter_mut().for_each(|note| note.message.make_ascii_uppercase());
    }
}

macro_rules! queries {
    ($($name:ident($verdict:ident $(, $index:ident)?) -> $type:ty = $answer:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(handle: usize $(, $index: usize)?) -> $type {
            answer(stringify!($name), Default::default(), || get::<Verdict>(handle).map(|$verdict| $answer))
        }
    )*};
}

queries! {
    loomc_result_succeeded(verdict) -> bool = verdict.succeeded();
    loomc_result_diagnostic_count(verdict) -> usize = verdict.diagnostics.len();
    loomc_result_artifact_count(verdict) -> usize = verdict.artifacts.len();
    loomc_result_diagnostic_at(verdict, index) -> *const abi::Diagnostic = &raw const verdict.diagnostics[index];
    loomc_result_artifact_at(verdict, index) -> *const abi::Artifact = &raw const verdict.artifacts[index];
}

#[unsafe(no_mangle)]
extern "C" fn loomc_source_identifier(source: usize) -> StringView {
    answer("loomc_source_identifier", view(""), || Ok(view(&get::<Identifier>(source)?.0)))
}

#[unsafe(no_mangle)]
extern "C" fn loomc_allocator_free(allocator: Allocator, bytes: usize) {
    answer("loomc_allocator_free", (), || {
        system(allocator).and_then(|()| release::<Cloned>(bytes))
    });
}

entries! {
    fn loomc_byte_sequence_create_copy(span: ByteSpan, allocator: Allocator, out: *mut usize) {
        create(allocator, out, Sequence(array(span.data, span.data_length)?))
    }

    fn loomc_byte_sequence_clone(sequence: usize, allocator: Allocator, out: *mut ByteSpan) {
        system(allocator)?;
        let bytes = get::<Sequence>(sequence)?.0.clone();
        put(out, ByteSpan { data: bytes.as_ptr(), data_length: bytes.len() })?;
        add_at(bytes.as_ptr() as usize, Cloned(bytes));
        Ok(())
    }
}

releases! { loomc_result_release: Verdict, loomc_byte_sequence_release: Sequence }
