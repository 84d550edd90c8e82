//! Compiling: a request goes in, and an artifact comes out of the cache or the compiler.

mod cache;

use std::fmt;
use std::sync::Arc;

pub use cache::{KERNEL_FOLDER, KernelCache};

use hrx_install::{Bundle, Digest, Library, Settings};

use super::capability::{ArchDomain, Guard};
use crate::artifact::{Artifact, Compiled, CompilerId, Report, Request};
use crate::error::{Error, Result};
use crate::traits;
use crate::types::format::Format;
use crate::types::grid::Grid;

impl Artifact {
    /// Takes code that was saved from [`Self::code`], or that another compiler made. `entry` names
    /// the kernel if there are several. To look at code that you do not trust, use
    /// [`Report::from_code`].
    ///
    /// # Errors
    ///
    /// [`Error::UnknownFormat`], [`Error::TruncatedArtifact`] or [`Error::InvalidArtifact`] if its
    /// structure or its interface is wrong. Its instructions are not checked.
    ///
    /// # Safety
    ///
    /// If the artifact is given to [`Device::load`](crate::Device::load), the code must be valid, as
    /// a correct compiler's output is. SPIR-V must pass `spirv-val` for its Vulkan version, with any
    /// constants that [`Self::specialise`] sets. The driver compiles it in this process, and may do
    /// anything with code that is not.
    #[allow(unsafe_code)]
    pub unsafe fn from_trusted_code(code: impl Into<Vec<u8>>, entry: Option<&str>) -> Result<Self> {
        Self::parse(code.into(), entry)
    }

    /// The same as [`Self::from_trusted_code`], and with the same need for valid code.
    #[deprecated(
        note = "invalid code can crash the driver: use the unsafe `Artifact::from_trusted_code`, or `Report::from_code` to inspect it"
    )]
    pub fn from_code(code: impl Into<Vec<u8>>, entry: Option<&str>) -> Result<Self> {
        Self::parse(code.into(), entry)
    }

    fn parse(code: Vec<u8>, entry: Option<&str>) -> Result<Self> {
        let report = Report::from_code(&code, entry)?;
        Ok(Self { code, launch: Vec::new(), report, cached: false })
    }
}

impl Report {
    /// Reads the interface and the resources of compiled code. `entry` names the kernel if there are
    /// several. No driver sees the code, so it may be anything.
    pub fn from_code(code: &[u8], entry: Option<&str>) -> Result<Self> {
        let format = Format::detect(code).ok_or(Error::UnknownFormat)?;
        Ok(Self::new(format, code, crate::code::analyse(format, code, entry)?))
    }
}

/// A bundle's compiler. Clones share it, and any number of threads may compile at once.
#[derive(Clone)]
pub struct Compiler {
    raw: Arc<dyn traits::Compiler>,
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

    /// Takes the artifact from the cache, or compiles it and stores it there.
    ///
    /// Source that is refused gives [`Error::Compile`], with the compiler's diagnostics. For a
    /// kernel that needs something that its target cannot do, see [`ArchDomain`].
    ///
    /// There is no limit on the time or the memory that this takes. The compiler runs in this
    /// process and cannot be stopped, and a few hundred bytes of nested macros can keep it busy
    /// until memory runs out. Compile source that you do not trust in a process of its own, as
    /// `hrx compile` does. The same holds for the driver's compiler, which
    /// [`Device::load`](crate::Device::load) runs.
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

/// What measuring a [`Compiler`] needs. It is no part of the stable API.
pub trait CompilerExt: Sized {
    /// The compiler alone, to be measured: no cache, and no capability table.
    fn bare(library: &Library) -> Result<Self>;

    /// The name of a request's entry in the cache. It covers everything that the compiler sees.
    fn key(&self, request: &Request) -> Digest;
}

impl CompilerExt for Compiler {
    fn bare(library: &Library) -> Result<Self> {
        let id = CompilerId {
            abi: library.abi().unwrap_or_default().to_owned(),
            digest: library.digest(),
        };
        let raw = crate::compilers::compiler(library)?.into();
        Ok(Self { raw, id, cache: KernelCache::none(), guard: Guard::OFF })
    }

    fn key(&self, request: &Request) -> Digest {
        let everything = (&self.id, self.raw.revision(), request.content());
        Digest::of(serde_json::to_vec(&everything).expect("strings and maps of strings serialise"))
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
