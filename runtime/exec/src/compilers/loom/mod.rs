//! Loom kernels to AMD code objects and NPU images, through libloomc.

#![allow(unsafe_code)]

#[allow(missing_docs, reason = "these are the names of libloomc's own headers")]
pub mod abi;
mod api;
mod launch;
mod target;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Mutex};

use hrx_install::Library;
use hrx_install::sync::lock;

use self::api::{Api, Output};
use self::target::Target;
use crate::artifact::{Analysis, Artifact, Compiled, Request};
use crate::code::analyse;
use crate::error::ImageError;
use crate::error::{Error, Result};
use crate::traits;
use crate::types::diagnostic::{Diagnostic, Severity};
use crate::types::format::Format;
use crate::types::grid::Grid;

const PROCESSOR_MODE: &str = "processor-mode";

/// A processor mode, by its name and its number.
type Mode = Option<(&'static str, u32)>;

pub(crate) struct Loom {
    /// Setting a target up is slow, so each is kept.
    targets: Mutex<HashMap<(String, Mode), Arc<Target>>>,
    api: Api,
}

impl Loom {
    pub fn bind(library: &Library) -> Result<Self> {
        Ok(Self { targets: Mutex::default(), api: Api::bind(library)? })
    }

    fn target(&self, name: &str, mode: Mode) -> Result<Arc<Target>> {
        Ok(match lock(&self.targets).entry((name.to_owned(), mode)) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(new) => new.insert(Arc::new(Target::new(&self.api, name, mode)?)).clone(),
        })
    }
}

fn mode(request: &Request) -> Result<Mode> {
    if let Some(name) = request.options.keys().find(|name| *name != PROCESSOR_MODE) {
        return Err(Error::Unsupported {
            what: format!("the option {name:?}"),
            by: format!("Loom, which has {PROCESSOR_MODE}"),
        });
    }
    match request
        .options
        .get(PROCESSOR_MODE)
        .map(|value| value.trim().to_ascii_lowercase())
        .as_deref()
    {
        None | Some("default") => Ok(None),
        Some("cu") => Ok(Some(("cu", abi::AMDGPU_PROCESSOR_MODE_CU))),
        Some("wgp") => Ok(Some(("wgp", abi::AMDGPU_PROCESSOR_MODE_WGP))),
        Some(value) => Err(Error::InvalidSetting {
            name: PROCESSOR_MODE.into(),
            value: value.into(),
            reason: "it takes cu, wgp or default".into(),
        }),
    }
}

/// The kernels that Loom text defines: in `kernel.def target(@t) @name(...)`, the symbol before `(`.
fn kernels(text: &str) -> Vec<&str> {
    let is_name = |c: char| c.is_ascii_alphanumeric() || "_.$".contains(c);
    let lines = text.lines().map(str::trim_start);
    let definitions = lines
        .filter(|line| line.starts_with("kernel.def") || line.starts_with("pipeline.def<kernel>"));
    let names = definitions.filter_map(|line| {
        line.split('@')
            .skip(1)
            .filter_map(|rest| rest.split_once('('))
            .find(|(name, _)| name.chars().all(is_name))
    });
    names.map(|(name, _)| name).collect()
}

/// The kernel that the request names, or else the only one in its main file.
fn root(request: &Request) -> Result<&str> {
    match (&request.entry, &kernels(request.source.text())[..]) {
        (Some(entry), _) => Ok(entry.strip_prefix('@').unwrap_or(entry)),
        (None, [only]) => Ok(only),
        (None, found) => Err(Error::InvalidSetting {
            name: "entry".into(),
            value: String::new(),
            reason: format!(
                "name the kernel to compile; {} defines {found:?}",
                request.source.name()
            ),
        }),
    }
}

/// Adds Loom's own report, and the figures in it that the code does not give.
fn add_report(analysis: &mut Analysis, json: &[u8]) {
    analysis.details = serde_json::from_slice(json).ok();
    for (name, path) in [
        ("code_bytes", "code_byte_count"),
        ("occupancy_percent", "target_resources/occupancy_percent"),
        ("spills", "allocation_spill_count"),
    ] {
        let found = analysis
            .details
            .as_ref()
            .and_then(|report| report.pointer(&format!("/entries/rows/0/{path}"))?.as_u64());
        analysis.resources.extend(found.map(|value| (name.to_owned(), value)));
    }
}

impl traits::Compiler for Loom {
    fn revision(&self) -> u32 {
        1
    }

    fn compile(&self, request: &Request) -> Result<Compiled> {
        let target = self.target(&request.target, mode(request)?)?;
        let (root, mut diagnostics) = (root(request)?, Vec::new());
        let outputs =
            target.compile(&self.api, request, root, &mut diagnostics).unwrap_or_else(|failure| {
                // Some refusals, such as that of an unknown root, come as a status with no location.
                diagnostics.push(Diagnostic {
                    severity: Severity::Error,
                    file: None,
                    line: None,
                    column: None,
                    message: failure.message,
                });
                None
            });
        let Some(mut outputs) = outputs else {
            return Err(Error::Compile { name: request.source.name().into(), diagnostics });
        };

        let mut take = |wanted: &dyn Fn(&Output) -> bool| {
            outputs
                .iter_mut()
                .find(|output| wanted(output))
                .map(|output| std::mem::take(&mut output.bytes))
        };
        let launch =
            take(&|output| output.kind == abi::ARTIFACT_KIND_LAUNCH_CONFIG).unwrap_or_default();
        let report = take(&|output| output.format == abi::ARTIFACT_FORMAT_COMPILE_REPORT_JSON)
            .unwrap_or_default();
        let code = take(&|output| output.format == target.format_name());
        let code = code.ok_or_else(|| Error::Driver {
            call: "loomc_compile_artifact",
            status: format!("no {} code", target.format),
        })?;

        let mut analysis = match analyse(target.format, &code, Some(root)) {
            // A kernel can be exported under another name than its symbol's.
            Err(Error::Image(ImageError::Entry { .. })) => analyse(target.format, &code, None),
            other => other,
        }?;
        add_report(&mut analysis, &report);
        Ok(Compiled { format: target.format, code, launch, diagnostics, analysis })
    }

    fn launch(&self, artifact: &Artifact, workload: &[u64]) -> Result<Grid> {
        match (artifact.format(), &artifact.launch[..]) {
            (Format::Xdna, _) => Ok(Grid::from(1)),
            (_, []) => Err(Error::Unsupported {
                what: "a launch configuration".into(),
                by: "code that was not compiled from its source".into(),
            }),
            _ => launch::evaluate(&self.api, artifact, workload),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn kernels_are_found_by_their_definitions() {
        let text = "// kernel.def @comment()\n\
            kernel.def target(@gpu) export(\"add\") @add_f32(%count: index) {\n\
            pipeline.def<kernel> public retain target(@array) @copy() run(%input: buffer) {\n\
            func.def @helper(%x: i32) {";
        assert_eq!(super::kernels(text), ["add_f32", "copy"]);
    }
}
