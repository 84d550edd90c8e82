//! The kernels that a bundle carries for testing, each with a CPU oracle.
//!
//! `hrx selftest` and `hrx-bundle` share this. The format of `corpus.toml` is versioned, and is in `docs/corpus.md`.

mod oracle;
mod parallel;
mod problem;

use std::fmt;
use std::path::Path;

use hrx_exec::api::catalog::{Catalog, Instance};
pub use hrx_exec::api::catalog::{DIRECTORY, Shape};
use hrx_exec::types::array::Scalar;
use hrx_exec::{
    Artifact, Compiler, DeviceInfo, ElementType, Error, Format, Grid, Request, Result, Stream,
};
use hrx_install::Bundle;
use serde::Deserialize;

use self::oracle::{Operand, Oracle};
use self::problem::Tolerance;
pub use self::problem::{Problem, Verdict};

/// A directory of kernels, as its `corpus.toml` describes them.
#[derive(Debug)]
pub struct Corpus {
    catalog: Catalog,
    /// One for each of the catalog's entries.
    tests: Vec<Test>,
}

/// How a kernel is tested.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Test {
    oracle: Oracle,
    args: Vec<String>,
    #[serde(default)]
    workload: Vec<String>,
    #[serde(default)]
    tolerance: Tolerance,
    shapes: Vec<Shape>,
    #[serde(default)]
    bench: Vec<Shape>,
    /// Replaces `tolerance` in a sampled problem, since longer sums round more.
    bench_tolerance: Option<Tolerance>,
}

impl Test {
    fn bench_tolerance(&self) -> Tolerance {
        self.bench_tolerance.unwrap_or(self.tolerance)
    }
}

impl Corpus {
    /// The bundle's corpus, if it has one.
    pub fn of(bundle: &Bundle) -> Result<Option<Self>> {
        Self::in_directory(bundle.path())
    }

    /// The corpus of the bundle or stage at `root`, if it has one.
    pub fn in_directory(root: &Path) -> Result<Option<Self>> {
        Catalog::in_directory(root)?.map(Self::new).transpose()
    }

    /// Reads the `corpus.toml` in `directory`.
    pub fn read(directory: &Path) -> Result<Self> {
        Self::new(Catalog::read(directory)?)
    }

    fn new(catalog: Catalog) -> Result<Self> {
        let tests = catalog.entries.iter().map(|entry| {
            entry.rest.clone().try_into().map_err(|error: toml::de::Error| {
                let reason = format!("{}: {}", entry.name, error.to_string().trim_end());
                Error::invalid_corpus(&catalog.index, reason)
            })
        });
        Ok(Self { tests: tests.collect::<Result<_>>()?, catalog })
    }

    /// Each kernel at each of the shapes that test it.
    pub fn cases(&self) -> impl Iterator<Item = Case<'_>> {
        self.cases_at(|test| &test.shapes)
    }

    /// Each kernel at each of the shapes that time it.
    pub fn benchmarks(&self) -> impl Iterator<Item = Case<'_>> {
        self.cases_at(|test| &test.bench)
    }

    fn cases_at(&self, shapes: fn(&Test) -> &Vec<Shape>) -> impl Iterator<Item = Case<'_>> {
        self.tests.iter().enumerate().flat_map(move |(index, test)| {
            shapes(test).iter().map(move |shape| self.case_of(index, shape.clone()))
        })
    }

    /// The kernel with this name, at any shape.
    pub fn case(&self, name: &str, shape: Shape) -> Option<Case<'_>> {
        let index = self.catalog.entries.iter().position(|entry| entry.name == name)?;
        Some(self.case_of(index, shape))
    }

    fn case_of(&self, index: usize, shape: Shape) -> Case<'_> {
        let test = &self.tests[index];
        let defaults = test.oracle.defaults().iter().map(|&(name, size)| (name.to_owned(), size));
        let whole = defaults.chain(shape.clone()).collect();
        let instance = Instance::new(&self.catalog, &self.catalog.entries[index], whole);
        Case { instance, test, shape }
    }
}

/// One kernel at one shape. It prints as `matmul/m=200,n=136,k=300`.
#[derive(Clone, Debug)]
pub struct Case<'a> {
    instance: Instance<'a>,
    test: &'a Test,
    shape: Shape,
}

enum Argument {
    Value(Scalar),
    Buffer { operand: &'static Operand, element: ElementType, bytes: u64 },
}

impl Case<'_> {
    /// The kernel's name.
    pub fn kernel(&self) -> &str {
        &self.instance.entry.name
    }

    /// The targets that it is for. With none, it is for any.
    pub fn targets(&self) -> &[String] {
        &self.instance.entry.targets
    }

    /// Whether `name` is its own or its kernel's, as a user may type it.
    pub fn is_called(&self, name: &str) -> bool {
        [self.kernel(), &self.to_string()].iter().any(|own| own.eq_ignore_ascii_case(name.trim()))
    }

    /// The operation of which its kernel is a variant.
    pub fn operation(&self) -> Option<&str> {
        self.instance.entry.operation.as_deref()
    }

    /// The same case with this device's limits and matrix shape, which its constants and its grid
    /// may depend on. Without this, they are those of a typical GPU.
    #[must_use]
    pub fn on(&self, device: &DeviceInfo) -> Self {
        Self { instance: self.instance.on(device), ..self.clone() }
    }

    /// Whether this would build and run on the device; if not, why. Nothing is compiled.
    pub fn supports(&self, device: &DeviceInfo) -> Result<Result<(), String>> {
        let is_zero = |name: &&&str| self.shape.get(**name) == Some(&0);
        if let Some(name) = self.test.oracle.dimensions().iter().find(is_zero) {
            return Ok(Err(format!("{name} is 0")));
        }
        if let Err(reason) = self.instance.supports(device)? {
            return Ok(Err(reason));
        }
        for argument in self.arguments()? {
            if let Argument::Buffer { operand, bytes, .. } = argument
                && bytes > device.limits.binding_bytes.min(device.limits.buffer_bytes)
            {
                return Ok(Err(format!("{} is larger than the device can bind", operand.name)));
            }
        }
        Ok(Ok(()))
    }

    /// The target that it is compiled for on this device, if the device runs any of its targets.
    pub fn target<'a>(&'a self, device: &'a DeviceInfo) -> Option<&'a str> {
        self.instance.target(device)
    }

    /// What the compiler is asked.
    pub fn request(&self, target: &str) -> Result<Request> {
        self.instance.request(target)
    }

    /// The arithmetic operations that the problem takes, counting a multiply-add as two.
    pub fn operations(&self) -> f64 {
        self.test.oracle.operations(|name| self.size(name))
    }

    /// Whether it needs a compiler: for its source, or for its grid.
    pub fn needs_compiler(&self) -> Result<bool> {
        Ok(self.instance.grid()?.is_none() || Format::detect(&self.instance.file()?).is_none())
    }

    /// Compiles it, unless its file holds compiled code.
    pub fn compile<'c>(
        &self,
        compiler: impl Into<Option<&'c Compiler>>,
        target: &str,
    ) -> Result<Artifact> {
        let bytes = self.instance.file()?;
        match Format::detect(&bytes) {
            // SAFETY: a corpus is trusted as its bundle's libraries are.
            #[allow(unsafe_code)]
            Some(_) => unsafe {
                Artifact::from_trusted_code(bytes, self.instance.entry.entry.as_deref())
            },
            None => self.required(compiler.into())?.compile(&self.request(target)?),
        }
    }

    /// The grid that it is launched with.
    pub fn grid<'c>(
        &self,
        compiler: impl Into<Option<&'c Compiler>>,
        artifact: &Artifact,
    ) -> Result<Grid> {
        if let Some(grid) = self.instance.grid()? {
            return Ok(grid);
        }
        let workload = self.test.workload.iter().map(|text| self.instance.evaluate(text));
        self.required(compiler.into())?
            .launch_grid(artifact, &workload.collect::<Result<Vec<_>>>()?)
    }

    /// Uploads its inputs, and works out the answer.
    pub fn problem(&self, stream: &mut Stream) -> Result<Problem> {
        Problem::new(self, stream, usize::MAX, self.test.tolerance)
    }

    /// Like [`Self::problem`], but works out at most this many rows of the answer, spread over
    /// all of it. Of the other rows, a check shows only that they hold finite numbers.
    pub fn sampled_problem(&self, stream: &mut Stream, rows: usize) -> Result<Problem> {
        Problem::new(self, stream, rows, self.test.bench_tolerance())
    }

    /// Whether one [sampled problem](Self::sampled_problem) serves both cases.
    pub fn has_same_problem(&self, other: &Case<'_>) -> bool {
        let (ours, theirs) = (self.test, other.test);
        (&self.shape, ours.oracle, &ours.args, ours.bench_tolerance())
            == (&other.shape, theirs.oracle, &theirs.args, theirs.bench_tolerance())
    }

    /// Compiles it, runs it once and checks its output, without asking [`Self::supports`].
    ///
    /// # Safety
    ///
    /// The caller trusts the corpus: its kernels stay within the arguments that it describes.
    #[allow(unsafe_code)]
    pub unsafe fn run<'c>(
        &self,
        compiler: impl Into<Option<&'c Compiler>>,
        stream: &mut Stream,
    ) -> Result<Verdict> {
        let compiler = compiler.into();
        let device = stream.device().clone();
        let info = device.info();
        let target = self.target(info).unwrap_or_else(|| &self.targets()[0]);
        let fitted = self.on(info);
        let artifact = fitted.compile(compiler, target)?;
        let (kernel, grid) = (device.load(&artifact)?, fitted.grid(compiler, &artifact)?);
        let problem = self.problem(stream)?;
        // SAFETY: the caller's promise.
        unsafe { stream.dispatch(&kernel, grid, &problem.args()?) }?;
        problem.check(stream)
    }

    fn required<'c>(&self, compiler: Option<&'c Compiler>) -> Result<&'c Compiler> {
        compiler.ok_or_else(|| self.invalid("it needs a compiler"))
    }

    fn arguments(&self) -> Result<Vec<Argument>> {
        let Test { oracle, args, .. } = self.test;
        let has = |name: &str| args.iter().any(|arg| arg.split(':').next() == Some(name));
        if let Some(name) = oracle.missing(has) {
            return Err(self.invalid(format!("its args must have {name}")));
        }
        args.iter()
            .map(|arg| {
                self.argument(arg)?.ok_or_else(|| {
                    let names: Vec<_> = oracle.operands().iter().map(|each| each.name).collect();
                    self.invalid(format!(
                        "{arg:?} is neither TYPE=VALUE nor one of {names:?} with :TYPE"
                    ))
                })
            })
            .collect()
    }

    fn argument(&self, text: &str) -> Result<Option<Argument>> {
        if let Some((element, value)) = text.split_once('=') {
            let value = self.instance.expand(value)?;
            let parse = |element| Scalar::parse(element, &value);
            return Ok(ElementType::from_name(element).and_then(parse).map(Argument::Value));
        }
        let (name, element) = text.split_once(':').unwrap_or_default();
        let operand = self.test.oracle.operands().iter().find(|operand| operand.name == name);
        let Some((operand, element)) = operand.zip(ElementType::from_name(element)) else {
            return Ok(None);
        };
        let bytes = self.instance.evaluate(operand.len)?.saturating_mul(element.size() as u64);
        Ok(Some(Argument::Buffer { operand, element, bytes }))
    }

    fn size(&self, name: &str) -> usize {
        self.instance.evaluate(name).unwrap_or(0) as usize
    }

    fn invalid(&self, reason: impl fmt::Display) -> Error {
        self.instance.invalid(reason)
    }
}

impl fmt::Display for Case<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = self.test.oracle.dimensions();
        let mut sizes: Vec<_> = self.shape.iter().collect();
        sizes.sort_by_key(|(name, _)| order.iter().take_while(|known| *known != name).count());
        let sizes: Vec<_> = sizes.iter().map(|(name, size)| format!("{name}={size}")).collect();
        f.pad(&format!("{}/{}", self.kernel(), sizes.join(",")))
    }
}
