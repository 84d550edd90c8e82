//! What goes into a compiler, and what comes out.

mod capture;
mod code;
mod report;
mod request;
mod source;

pub use capture::Capture;
pub use code::Artifact;
pub(crate) use code::Compiled;
pub(crate) use report::Analysis;
pub use report::{CompilerId, Report, compiler_id};
pub use request::Request;
pub use source::Source;
