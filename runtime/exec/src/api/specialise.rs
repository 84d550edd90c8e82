//! Setting the specialisation constants of compiled code.

use crate::artifact::{Artifact, Report};
use crate::error::Result;

impl Artifact {
    /// A copy of this SPIR-V kernel with some of its specialisation constants set. It needs
    /// neither the source nor a compiler.
    ///
    /// A constant is given by its id, or by its name if the code keeps names. Its value is a number
    /// of the constant's type, or `true` or `false`. The values are written into the code, so the
    /// copy's report has the workgroup size and the shared memory that follow from them.
    ///
    /// ```no_run
    /// # fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # use hrx_exec::Artifact;
    /// // SAFETY: the file is this program's own, and glslc made it.
    /// let shipped = unsafe { Artifact::from_trusted_code(std::fs::read("softmax.spv")?, None)? };
    /// let narrow = shipped.specialise([(0, 64), (1, 4)])?;
    /// let scaled = shipped.specialise([("BLOCK", "256"), ("SCALE", "0.125")])?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`InvalidSetting`](crate::Error::InvalidSetting) if the kernel has no such constant or the
    /// value does not fit its type, and [`Unsupported`](crate::Error::Unsupported) if the code is
    /// not SPIR-V.
    pub fn specialise(
        &self,
        constants: impl IntoIterator<Item = (impl ToString, impl ToString)>,
    ) -> Result<Self> {
        let constants: Vec<_> = constants
            .into_iter()
            .map(|(which, value)| (which.to_string(), value.to_string()))
            .collect();
        let code = crate::code::specialise(self.format(), &self.code, &constants)?;
        let old = self.report.clone();
        let analysis = crate::code::analyse(old.format, &code, Some(&old.signature.entry))?;
        let mut options = old.options;
        options
            .extend(constants.into_iter().map(|(which, value)| (format!("spec.{which}"), value)));
        let report = Report {
            source: old.source,
            target: old.target,
            compiler: old.compiler,
            constants: old.constants,
            options,
            diagnostics: old.diagnostics,
            ..Report::new(old.format, &code, analysis)
        };
        Ok(Self { code, report, cached: false, ..self.clone() })
    }
}
