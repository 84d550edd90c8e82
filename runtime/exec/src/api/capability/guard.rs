//! The check around every compile, whatever the back end and whether or not the cache answers.

use hrx_install::{Library, settings};

use super::{Negative, Table};
use crate::artifact::{Artifact, CompilerId, Request};
use crate::error::{Error, Result};
use crate::types::diagnostic::{Diagnostic, Severity};

const VARIABLE: &str = "HRX_ARCH_DOMAIN";

/// What a [`Compiler`](crate::Compiler) does about a kernel that needs something that its
/// target or device cannot do. `HRX_ARCH_DOMAIN` sets it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ArchDomain {
    /// Nothing is checked.
    Off,
    /// It adds a warning to the diagnostics.
    #[default]
    Warn,
    /// It fails with [`Error::OutsideDomain`], unless the bundle has a waiver.
    Error,
}

impl ArchDomain {
    fn from_env() -> hrx_install::Result<Self> {
        let Some(value) = settings::variable(VARIABLE) else { return Ok(Self::default()) };
        match value.to_ascii_lowercase().as_str() {
            "off" => Ok(Self::Off),
            "warn" => Ok(Self::Warn),
            "error" => Ok(Self::Error),
            _ => Err(settings::invalid(VARIABLE, value, "off, warn or error")),
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Guard {
    pub domain: ArchDomain,
    table: Option<std::sync::Arc<Table>>,
}

/// Something that a kernel needs and cannot have.
struct Gap<'a> {
    feature: &'a str,
    cause: String,
    waiver: Option<&'a str>,
    certain: bool,
}

impl<'a> From<Negative<'a>> for Gap<'a> {
    fn from(Negative { feature, message, waiver, certain }: Negative<'a>) -> Self {
        Self { feature, cause: format!("when probed, it said: {message}"), waiver, certain }
    }
}

impl Guard {
    pub const OFF: Self = Self { domain: ArchDomain::Off, table: None };

    pub fn new(library: &Library, id: &CompilerId) -> Result<Self> {
        let domain = ArchDomain::from_env()?;
        // A bundle's table says nothing of a compiler that the environment put in its place.
        let root = Some(hrx_install::loader::root_of(library))
            .filter(|root| library.path().starts_with(root));
        let table = match root.map_or(Ok(None), |root| Table::read(root, id)) {
            Err(_) if domain == ArchDomain::Off => None,
            table => table?,
        };
        Ok(Self { domain, table: table.map(Into::into) })
    }

    /// Asks the table before `compile`, and the device about the code that comes of it.
    pub fn check(
        &self,
        compiler: &CompilerId,
        request: &Request,
        compile: impl FnOnce() -> Result<Artifact>,
    ) -> Result<Artifact> {
        if self.domain == ArchDomain::Off {
            return compile();
        }
        let judge = |Gap { feature, cause, waiver, certain }: Gap<'_>| {
            let (target, name) =
                (&request.target, format!("{} {:.12}", compiler.abi, compiler.digest));
            if self.domain == ArchDomain::Error && certain && waiver.is_none() {
                let (feature, target) = (feature.to_owned(), target.clone());
                return Err(Error::OutsideDomain { feature, target, compiler: name, cause });
            }
            let needs = if certain { "needs" } else { "may need" };
            let waived = waiver.map(|reason| format!(" (waived: {reason})")).unwrap_or_default();
            Ok(warning(format!(
                "the kernel {needs} {feature}, which is unsupported on {target} with {name}; {cause}{waived}"
            )))
        };

        let (mut warnings, mut on_failure) = (Vec::new(), Vec::new());
        if let Some(table) = &self.table {
            for negative in table.negatives(request) {
                let list = if negative.certain { &mut warnings } else { &mut on_failure };
                list.push(judge(negative.into())?);
            }
            let unknown = request.needs.iter().filter(|name| !table.features.contains_key(*name));
            warnings.extend(unknown.map(|name| {
                warning(format!("the bundle's capability table has no feature called {name:?}"))
            }));
        }
        let mut artifact = match compile() {
            Ok(artifact) => artifact,
            Err(Error::Compile { name, diagnostics }) => {
                let diagnostics = [warnings, on_failure, diagnostics].concat();
                return Err(Error::Compile { name, diagnostics });
            }
            // A refused option has no diagnostics for a warning to join.
            Err(Error::Unsupported { what, mut by }) => {
                by.extend(warnings.iter().map(|warning| format!("\n  {warning}")));
                return Err(Error::Unsupported { what, by });
            }
            Err(error) => return Err(error),
        };
        if let Some((device, offered)) = &request.device {
            for feature in artifact.report().features.difference(offered) {
                let cause = match crate::backends::can_enable(feature) {
                    true => format!("{device} does not report it"),
                    false => format!("hrx does not enable it, even if {device} has it"),
                };
                warnings.push(judge(Gap { feature, cause, waiver: None, certain: true })?);
            }
        }
        artifact.report.diagnostics.splice(..0, warnings);
        Ok(artifact)
    }
}

fn warning(message: String) -> Diagnostic {
    Diagnostic { severity: Severity::Warning, file: None, line: None, column: None, message }
}
