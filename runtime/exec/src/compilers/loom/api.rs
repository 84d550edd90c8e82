//! Checked calls into libloomc, and the handles that they return.

use std::ffi::c_void;
use std::{ptr, slice};

use hrx_install::Library;

use super::abi::{self, Functions, XdnaFunctions};
use crate::error::{Error, Result};
use crate::types::diagnostic::{Diagnostic, Severity};

pub struct Api {
    pub call: Functions,
    pub xdna: Option<XdnaFunctions>,
}

/// A handle, released when this is dropped.
pub struct Owned<T> {
    pub raw: *mut T,
    release: unsafe extern "C" fn(*mut T),
}

impl<T> Owned<T> {
    /// A place for a call to put a handle.
    pub fn empty(release: unsafe extern "C" fn(*mut T)) -> Self {
        Self { raw: ptr::null_mut(), release }
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.raw.is_null() {
            // SAFETY: this owns one reference, and `release` is the function for its type.
            unsafe { (self.release)(self.raw) };
        }
    }
}

/// A status other than success. Mistakes in the source arrive as diagnostics instead.
pub struct Failure {
    pub call: &'static str,

    pub message: String,
}

impl From<Failure> for Error {
    fn from(Failure { call, message }: Failure) -> Self {
        Self::Driver { call, status: message }
    }
}

/// One of a result's outputs.
pub struct Output {
    pub kind: u32,
    pub format: String,
    pub bytes: Vec<u8>,
}

/// Borrows `text` for as long as the view is used.
pub fn view(text: &str) -> abi::StringView {
    abi::StringView { data: text.as_ptr().cast(), size: text.len() }
}

/// # Safety
/// `data` is null or points to `len` live elements.
unsafe fn elements<'a, T>(data: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if data.is_null() { &[] } else { unsafe { slice::from_raw_parts(data, len) } }
}

/// # Safety
/// The view's owner is live.
unsafe fn text(view: abi::StringView) -> String {
    // SAFETY: the caller's promise.
    String::from_utf8_lossy(unsafe { elements(view.data.cast(), view.size) }).into_owned()
}

impl Api {
    pub fn bind(library: &Library) -> Result<Self> {
        // SAFETY: the symbols are only taken as addresses here, and the library is never unloaded.
        let find = |name: &_| unsafe { library.symbol::<*const c_void>(name) };
        // SAFETY: the library's ABI is libloomc's, and `symbol` never returns null.
        unsafe { Ok(Self { call: Functions::load(find)?, xdna: XdnaFunctions::load(find).ok() }) }
    }

    pub fn allocator(&self) -> abi::Allocator {
        // SAFETY: it takes no arguments.
        unsafe { (self.call.allocator_system)() }
    }

    /// # Safety
    /// `status` was just returned by the library. This frees it.
    pub unsafe fn check(&self, call: &'static str, status: abi::Status) -> Result<(), Failure> {
        if status.is_null() {
            return Ok(());
        }
        let mut len = 0;
        // SAFETY: the first call only measures, and the second is given that much room and a NUL's.
        let bytes = unsafe {
            (self.call.status_format)(status, 0, ptr::null_mut(), &mut len);
            let mut bytes = vec![0u8; len + 1];
            (self.call.status_format)(status, bytes.len(), bytes.as_mut_ptr().cast(), &mut len);
            (self.call.status_free)(status);
            bytes.truncate(len);
            bytes
        };

        Err(Failure { call, message: String::from_utf8_lossy(&bytes).trim().to_owned() })
    }

    /// Makes a call that puts a new handle in its argument.
    ///
    /// # Safety
    /// `make` returns the library's status, and `release` is the function for `T`.
    pub unsafe fn create<T>(
        &self,
        call: &'static str,
        release: unsafe extern "C" fn(*mut T),
        make: impl FnOnce(*mut *mut T) -> abi::Status,
    ) -> Result<Owned<T>, Failure> {
        let mut handle = Owned::empty(release);
        // SAFETY: the caller's promise.
        unsafe { self.check(call, make(&raw mut handle.raw))? };
        if handle.raw.is_null() {
            return Err(Failure { call, message: "a null handle".into() });
        }
        Ok(handle)
    }

    /// Like [`Self::create`], for a call that also returns a result. Its diagnostics are added to
    /// `log`, and `None` means that they say why it failed.
    ///
    /// # Safety
    /// As for [`Self::create`].
    pub unsafe fn attempt<T>(
        &self,
        call: &'static str,
        release: unsafe extern "C" fn(*mut T),
        log: &mut Vec<Diagnostic>,
        make: impl FnOnce(*mut *mut T, *mut *mut abi::Result) -> abi::Status,
    ) -> Result<Option<Owned<T>>, Failure> {
        let mut handle = Owned::empty(release);
        // SAFETY: the caller's promise.
        let result = unsafe {
            self.create(call, self.call.result_release, |result| make(&raw mut handle.raw, result))?
        };
        Ok((self.succeeded(&result, log) && !handle.raw.is_null()).then_some(handle))
    }

    /// Whether a result is a success. Its diagnostics are copied to `log`.
    pub fn succeeded(&self, result: &Owned<abi::Result>, log: &mut Vec<Diagnostic>) -> bool {
        // SAFETY: the result is live, and owns everything that its diagnostics point to.
        unsafe {
            for index in 0..(self.call.result_diagnostic_count)(result.raw) {
                let Some(found) = (self.call.result_diagnostic_at)(result.raw, index).as_ref()
                else {
                    continue;
                };
                let severity = match found.severity {
                    abi::DIAGNOSTIC_SEVERITY_NOTE => Severity::Note,
                    abi::DIAGNOSTIC_SEVERITY_WARNING => Severity::Warning,
                    _ => Severity::Error,
                };
                let (code, message) = (text(found.code), text(found.message));
                let message = if code.is_empty() { message } else { format!("{message} [{code}]") };
                log.push(self.locate(severity, message, &found.range));
                for related in elements(found.related_locations, found.related_location_count) {
                    log.push(self.locate(Severity::Note, text(related.label), &related.range));
                }
            }
            (self.call.result_succeeded)(result.raw)
        }
    }

    /// # Safety
    /// The range's result is live.
    unsafe fn locate(
        &self,
        severity: Severity,
        message: String,
        range: &abi::SourceRange,
    ) -> Diagnostic {
        // SAFETY: the result keeps the source.
        let file = (!range.source.is_null())
            .then(|| unsafe { text((self.call.source_identifier)(range.source)) });
        let known = |number: u32| (number != 0).then_some(number);
        Diagnostic {
            severity,
            file,
            line: known(range.start_line),
            column: known(range.start_column),
            message,
        }
    }

    /// Copies a result's outputs.
    pub fn outputs(&self, result: &Owned<abi::Result>) -> Result<Vec<Output>, Failure> {
        let mut outputs = Vec::new();
        // SAFETY: the result is live and owns its artifacts. The clone is ours to free.
        unsafe {
            for index in 0..(self.call.result_artifact_count)(result.raw) {
                let Some(artifact) = (self.call.result_artifact_at)(result.raw, index).as_ref()
                else {
                    continue;
                };
                let mut span = abi::ByteSpan::default();
                self.check(
                    "loomc_byte_sequence_clone",
                    (self.call.byte_sequence_clone)(artifact.contents, self.allocator(), &mut span),
                )?;
                outputs.push(Output {
                    kind: artifact.kind,
                    format: text(artifact.format),
                    bytes: elements(span.data, span.data_length).to_vec(),
                });
                (self.call.allocator_free)(self.allocator(), span.data.cast_mut().cast());
            }
        }
        Ok(outputs)
    }
}
