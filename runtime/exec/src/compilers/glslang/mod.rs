//! GLSL compute kernels to SPIR-V, through glslang's C interface.

#![allow(unsafe_code)]

mod call;
mod sys;
mod text;

use std::sync::Mutex;

use hrx_install::Library;
use hrx_install::sync::lock;

use crate::artifact::{Compiled, Request};
use crate::code::spirv::{Module, TARGETS};
use crate::error::{Error, Result};
use crate::traits;
use crate::types::diagnostic::Severity;
use crate::types::format::Format;

pub(crate) struct Glslang(sys::Api);

fn unsupported(what: String, choices: &str) -> Error {
    Error::Unsupported { what, by: format!("glslang, which has {choices}") }
}

impl Glslang {
    pub fn bind(library: &Library) -> Result<Self> {
        static STARTING: Mutex<()> = Mutex::new(());
        let api = sys::Api::bind(library)?;
        let _alone = lock(&STARTING);
        // SAFETY: it counts its callers and is never undone, as the library is never unloaded.
        if unsafe { (api.initialize_process)() } == 0 {
            return Err(Error::Driver {
                call: "glslang_initialize_process",
                status: "no reason".into(),
            });
        }
        Ok(Self(api))
    }
}

impl traits::Compiler for Glslang {
    fn revision(&self) -> u32 {
        1
    }

    fn compile(&self, request: &Request) -> Result<Compiled> {
        let Request { source, target, entry, constants, options, .. } = request;
        let Some(&(_, vulkan_minor, spirv_minor)) = TARGETS.iter().find(|known| known.0 == target)
        else {
            return Err(unsupported(format!("the target {target:?}"), "vulkan1.0 to vulkan1.4"));
        };
        if let Some(entry) = entry.as_ref().filter(|entry| *entry != "main") {
            return Err(unsupported(format!("the entry point {entry:?}"), "only main"));
        }
        let (mut debug, mut specialisations) = (false, Vec::new());
        for (name, value) in options {
            match name.strip_prefix("spec.") {
                Some(which) => specialisations.push((which.to_owned(), value.clone())),
                None if name == "debug" => {
                    debug = value.parse().map_err(|_| Error::InvalidSetting {
                        name: name.clone(),
                        value: value.clone(),
                        reason: "it takes true or false".into(),
                    })?;
                }
                None => {
                    return Err(unsupported(
                        format!("the option {name:?}"),
                        "debug, spec.ID and spec.NAME",
                    ));
                }
            }
        }
        let text = text::prepare(source, constants)?;
        let output = call::run(
            &self.0,
            &call::Job { text: &text, source, vulkan_minor, spirv_minor, debug },
        );
        let diagnostics = text::diagnostics(&output.log, source);
        let refused = diagnostics.iter().any(|diagnostic| diagnostic.severity == Severity::Error);
        let Some(words) = output.words.filter(|_| !refused) else {
            return Err(Error::Compile { name: source.name().into(), diagnostics });
        };
        let mut module = Module::parse(bytemuck::cast_slice(&words))?;
        module.specialise(&specialisations)?;
        let analysis = module.reflect(None)?.analysis;
        Ok(Compiled {
            format: Format::Spirv,
            code: module.to_bytes(),
            launch: Vec::new(),
            diagnostics,
            analysis,
        })
    }
}
