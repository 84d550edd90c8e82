//! Stand-ins for the parts of the peer that are not compiled: its errors, bundles and compiler.

#![allow(missing_docs)]

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
#[error("{self:?}")]
pub enum Error {
    Busy(String),
    Unsupported(String),
    DeviceLost(String),
    Message(String),
    Backend { backend: &'static str, operation: &'static str, code: i32, message: Box<str> },
    Execution { source: std::sync::Arc<Error> },
    Io(#[from] std::io::Error),
    Library(#[from] libloading::Error),
}

fn absent<T>() -> Result<T> {
    Err(Error::Unsupported("that part of hrx-rs is not compiled here".into()))
}

pub mod bundle {
    pub fn resolve() -> super::Result<std::path::PathBuf> {
        super::absent()
    }
}

/// One type plays every part. No value of it exists, because making a compiler fails.
pub mod loom {
    use super::{Result, absent};

    pub enum Never {}
    pub use {Never as Artifact, Never as Compiler};

    impl Never {
        pub fn for_target(_: Option<()>, _: &crate::Target) -> Result<Self> {
            absent()
        }

        pub fn import_cxx(&self, _: CxxSource) -> Result<Self> {
            absent()
        }

        pub fn compile(&self, _: &Specialization) -> Result<Self> {
            absent()
        }

        pub fn module(&self, _: &str) -> &Self {
            self
        }

        pub fn bytes(&self) -> &[u8] {
            match *self {}
        }

        pub fn symbol(&self) -> &str {
            match *self {}
        }

        pub fn target(&self) -> &str {
            match *self {}
        }
    }

    pub struct CxxSource;

    impl CxxSource {
        pub fn new(_: &str, _: &str) -> Self {
            Self
        }
    }

    pub struct Specialization;

    impl Specialization {
        pub fn new(_: &str) -> Self {
            Self
        }

        pub fn with_config(self, _: String, _: &str) -> Self {
            self
        }
    }
}
