//! What to compile, and how.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::source::Source;
use crate::types::info::DeviceInfo;

/// Everything that a compiler is told. All of it is in the cache key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub(crate) source: Source,
    pub(crate) target: String,
    pub(crate) entry: Option<String>,
    pub(crate) constants: BTreeMap<String, String>,
    pub(crate) options: BTreeMap<String, String>,
    /// The compiler is not told the rest. Only the capability check reads it.
    pub(crate) needs: BTreeSet<String>,
    /// A device's name and features.
    pub(crate) device: Option<(String, BTreeSet<String>)>,
}

impl Request {
    /// Asks for `source` to be compiled for `target`, usually a device's
    /// [`target`](crate::DeviceInfo::target).
    pub fn new(source: Source, target: impl Into<String>) -> Self {
        Self {
            source,
            target: target.into(),
            entry: None,
            constants: BTreeMap::new(),
            options: BTreeMap::new(),
            needs: BTreeSet::new(),
            device: None,
        }
    }

    /// What the cache key is made from.
    pub(crate) fn content(&self) -> impl Serialize {
        let Self { source, target, entry, constants, options, needs: _, device: _ } = self;
        (source.content(), target, entry, constants, options)
    }

    /// Says that the kernel needs one of the features in the bundle's capability table, where its
    /// text doesn't show that.
    #[must_use]
    pub fn needs(mut self, feature: impl Into<String>) -> Self {
        self.needs.insert(feature.into());
        self
    }

    /// Says where the kernel will run, so that the capability check covers that device too.
    #[must_use]
    pub fn device(self, device: &DeviceInfo) -> Self {
        Self { device: Some((device.name.clone(), device.features.clone())), ..self }
    }

    /// Names the kernel, in a language where a source holds several.
    #[must_use]
    pub fn entry(self, name: impl Into<String>) -> Self {
        Self { entry: Some(name.into()), ..self }
    }

    /// Sets a constant: a macro in GLSL, a configuration value in Loom. A macro's name may be
    /// followed by its parameters, as in `constant("TWICE(x)", "(2 * (x))")`.
    #[must_use]
    pub fn constant(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.constants.insert(name.into(), value.to_string());
        self
    }

    /// Sets one of the compiler's options. A compiler refuses one that it doesn't have.
    ///
    /// glslang has `debug` (`true` keeps file names and line numbers in the code) and `spec.ID`
    /// or `spec.NAME`, which sets a specialisation constant. Loom has `processor-mode` (`cu` or
    /// `wgp`).
    #[must_use]
    pub fn option(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.options.insert(name.into(), value.to_string());
        self
    }
}
