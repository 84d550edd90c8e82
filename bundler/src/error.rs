//! The error of anything that spans several parts of the bundler.
//!
//! Each part has an error type of its own, and marks it as a [`UserError`] so that `?` converts
//! it. This module therefore names none of them.

use std::fmt;

/// The result of anything that spans several parts.
pub type Result<T> = std::result::Result<T, Error>;

/// An error that is fit to show: it names its cause, and ends with a hint.
pub trait UserError: std::error::Error + Send + Sync + 'static {}

impl UserError for hrx_install::Error {}
impl UserError for hrx_exec::Error {}

/// Any [`UserError`].
pub struct Error(Box<dyn std::error::Error + Send + Sync>);

impl Error {
    /// The error for quoting in another. One from the libraries comes without its hint, which would
    /// speak of `hrx`.
    pub fn message(&self) -> String {
        let install = self.downcast_ref().map(hrx_install::Error::message);
        let exec = self.downcast_ref().map(hrx_exec::Error::message);
        install.or(exec).unwrap_or_else(|| self.to_string())
    }

    /// The error inside, if it is an `E`.
    pub fn downcast_ref<E: UserError>(&self) -> Option<&E> {
        self.0.downcast_ref()
    }

    /// Whether the error inside is an `E`.
    pub fn is<E: UserError>(&self) -> bool {
        self.0.is::<E>()
    }
}

impl<E: UserError> From<E> for Error {
    fn from(error: E) -> Self {
        Self(Box::new(error))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
