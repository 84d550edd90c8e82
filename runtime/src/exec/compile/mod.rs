//! Compiling: a request goes in, and an artifact comes out of the cache or the compiler.

mod artifact;
mod cache;
mod report;
mod request;
mod source;

use std::fmt;
use std::sync::Arc;

pub use artifact::{Artifact, Format};
pub use cache::KernelCache;
pub(crate) use report::Analysis;
pub use report::{CompilerId, Diagnostic, Report, Severity};
pub use request::Request;
pub use source::Source;

use super::capability::Guard;
use super::{ArchDomain, Error, Grid, Result, backend};
use crate::{Bundle, Digest, Library, Settings};

/// What a back end's compiler produced.
pub(crate) struct Compiled {
    pub format: Format,
    pub code: Vec<u8>,
    /// A program that turns workload sizes into a grid, or nothing.
    pub launch: Vec<u8>,
    /// Warnings and notes, with files named as in the request's [`Source`].
    pub diagnostics: Vec<Diagnostic>,
    pub analysis: Analysis,
}

/// A bundle's compiler. Clones share it, and any number of threads may compile at once.
#[derive(Clone)]
pub struct Compiler {
    raw: Arc<dyn backend::Compiler>,
    id: CompilerId,
    cache: KernelCache,
    guard: Guard,
}

impl Compiler {
    /// Loads the bundle's compiler, with the kernel cache that the environment's [`Settings`] name.
    pub fn new(bundle: &Bundle) -> Result<Self> {
        let cache = KernelCache::from_settings(&Settings::from_env()?);
        Self::from_library(&bundle.library("compiler")?, cache)
    }

    /// Uses a compiler library that is already loaded.
    pub fn from_library(library: &Library, cache: KernelCache) -> Result<Self> {
        let compiler = Self::bare(library)?;
        Ok(Self { guard: Guard::new(library, &compiler.id)?, cache, ..compiler })
    }

    /// The compiler alone, to be measured: no cache, and no capability table.
    #[doc(hidden)]
    pub fn bare(library: &Library) -> Result<Self> {
        let id = CompilerId {
            abi: library.abi().unwrap_or_default().to_owned(),
            digest: library.digest(),
        };
        let raw = backend::compiler(library)?.into();
        Ok(Self { raw, id, cache: KernelCache::none(), guard: Guard::OFF })
    }

    /// Overrides `HRX_ARCH_DOMAIN`.
    #[must_use]
    pub fn with_arch_domain(mut self, domain: ArchDomain) -> Self {
        self.guard.domain = domain;
        self
    }

    /// Uses another cache, or with [`KernelCache::none`] no cache at all.
    #[must_use]
    pub fn with_cache(self, cache: KernelCache) -> Self {
        Self { cache, ..self }
    }

    /// Its ABI and digest.
    pub fn id(&self) -> &CompilerId {
        &self.id
    }

    /// The name of a request's entry in the cache. It covers everything that the compiler sees.
    #[doc(hidden)]
    pub fn key(&self, request: &Request) -> Digest {
        let everything = (&self.id, self.raw.revision(), request.content());
        Digest::of(serde_json::to_vec(&everything).expect("strings and maps of strings serialise"))
    }

    /// Takes the artifact from the cache, or compiles it and stores it there.
    ///
    /// Source that is refused gives [`Error::Compile`], with the compiler's diagnostics. For a
    /// kernel that needs something that its target cannot do, see [`ArchDomain`].
    pub fn compile(&self, request: &Request) -> Result<Artifact> {
        self.guard.check(&self.id, request, || self.find_or_build(request))
    }

    fn find_or_build(&self, request: &Request) -> Result<Artifact> {
        let key = self.key(request);
        let mut artifact = match self.cache.get(key) {
            Some(artifact) => artifact,
            None => {
                let artifact = self.build(request)?;
                self.cache.put(key, &artifact);
                artifact
            }
        };
        request.source.locate(&mut artifact.report.diagnostics);
        Ok(artifact)
    }

    fn build(&self, request: &Request) -> Result<Artifact> {
        request.source.check()?;
        match self.raw.compile(request) {
            Ok(Compiled { format, code, launch, diagnostics, analysis }) => {
                let report = Report {
                    source: Some(request.source.name().to_owned()),
                    target: request.target.clone(),
                    compiler: Some(self.id.clone()),
                    constants: request.constants.clone(),
                    options: request.options.clone(),
                    diagnostics,
                    ..Report::new(format, &code, analysis)
                };
                Ok(Artifact { code, launch, report, cached: false })
            }
            Err(Error::Compile { name, mut diagnostics }) => {
                request.source.locate(&mut diagnostics);
                Err(Error::Compile { name: request.source.origin(&name), diagnostics })
            }
            Err(error) => Err(error),
        }
    }

    /// The grid that the kernel's author chose for these workload sizes, in a language that says.
    pub fn launch_grid(&self, artifact: &Artifact, workload: &[u64]) -> Result<Grid> {
        self.raw.launch(artifact, workload)
    }
}

impl fmt::Debug for Compiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Compiler")
            .field("id", &self.id)
            .field("cache", &self.cache)
            .finish_non_exhaustive()
    }
}
