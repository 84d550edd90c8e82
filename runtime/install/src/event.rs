//! What the library has to say while it works. It never prints.

use std::fmt;
use std::sync::Arc;

/// Progress and remarks, for [`Request::on_event`](crate::Request::on_event).
#[derive(Debug)]
#[non_exhaustive]
pub enum Event<'a> {
    /// An archive is about to be read.
    #[non_exhaustive]
    Started {
        /// The bundle's name and version.
        name: &'a str,
        /// Compressed bytes to read, or zero where that is not known.
        bytes: u64,
    },
    /// This many more compressed bytes have been read.
    Advanced(u64),
    /// The archive is no longer being read.
    Finished,
    /// A remark for the user, such as what a long wait is for.
    Note(&'a str),
    /// Something is wrong, but the work goes on.
    Warning(&'a str),
}

/// Where events go. The default only logs the remarks.
#[derive(Clone)]
pub struct Reporter(pub Arc<dyn Fn(Event<'_>) + Send + Sync>);

impl Reporter {
    pub(crate) fn note(&self, text: impl fmt::Display) {
        (self.0)(Event::Note(&text.to_string()));
    }

    pub(crate) fn warn(&self, text: impl fmt::Display) {
        (self.0)(Event::Warning(&text.to_string()));
    }

    pub(crate) fn advance(&self, bytes: u64) {
        (self.0)(Event::Advanced(bytes));
    }

    /// Runs `work` between a `Started` and a `Finished`.
    pub(crate) fn during<T>(&self, name: &str, bytes: u64, work: impl FnOnce() -> T) -> T {
        (self.0)(Event::Started { name, bytes });
        let result = work();
        (self.0)(Event::Finished);
        result
    }
}

impl Default for Reporter {
    fn default() -> Self {
        Self(Arc::new(|event| {
            if let Event::Note(text) | Event::Warning(text) = event {
                log::debug!("{text}");
            }
        }))
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Reporter")
    }
}
