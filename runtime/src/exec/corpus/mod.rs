//! The kernels that a bundle carries for testing, each with a CPU oracle.
//!
//! `hrx selftest` and `hrx-bundle` share this. Like everything hidden from the documentation, it
//! may change in any release; the format of `corpus.toml` is versioned, and is in `docs/corpus.md`.

mod expression;
mod oracle;
mod problem;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use serde::Deserialize;

use self::oracle::{Operand, Oracle};
use self::problem::Tolerance;
pub use self::problem::{Problem, Verdict};
use super::kernel::check_grid;
use super::{
    Artifact, Compiler, DeviceInfo, ElementType, Error, Format, Grid, Request, Result, Scalar,
    Source, Stream,
};
use crate::Bundle;

/// Where a bundle keeps its corpus.
pub const DIRECTORY: &str = "share/corpus";
const INDEX: &str = "corpus.toml";
const SCHEMA: u32 = 1;
const MAX_INDEX_BYTES: u64 = 1 << 20;
const MAX_KERNEL_BYTES: u64 = 256 << 20;

/// A case's dimensions, by name.
pub type Shape = BTreeMap<String, u64>;

/// A directory of kernels, as its `corpus.toml` describes them.
#[derive(Debug)]
pub struct Corpus {
    index: PathBuf,
    kernels: Vec<Definition>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Definition {
    name: String,
    source: PathBuf,
    entry: Option<String>,
    #[serde(default)]
    targets: Vec<String>,
    oracle: Oracle,
    #[serde(default)]
    constants: BTreeMap<String, String>,
    #[serde(default)]
    options: BTreeMap<String, String>,
    args: Vec<String>,
    grid: Option<Vec<String>>,
    workgroup: Option<[u32; 3]>,
    #[serde(default)]
    workload: Vec<String>,
    #[serde(default)]
    features: Vec<String>,
    #[serde(default)]
    supports: Vec<String>,
    #[serde(default)]
    tolerance: Tolerance,
    shapes: Vec<Shape>,
}

fn read(path: &Path, what: &'static str, limit: u64) -> Result<Vec<u8>> {
    fs::metadata(path).map_err(|source| Error::Read { path: path.into(), source })?;
    Ok(crate::files::read_limited(path, what, limit)?)
}

impl Corpus {
    /// The bundle's corpus, if it has one.
    pub fn of(bundle: &Bundle) -> Result<Option<Self>> {
        Self::in_directory(bundle.path())
    }

    /// The corpus of the bundle or stage at `root`, if it has one.
    pub fn in_directory(root: &Path) -> Result<Option<Self>> {
        let directory = root.join(DIRECTORY);
        directory.join(INDEX).exists().then(|| Self::read(&directory)).transpose()
    }

    /// Reads the `corpus.toml` in `directory`.
    pub fn read(directory: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Index<Kernel> {
            schema: u32,
            #[serde(default = "Vec::new")]
            kernel: Vec<Kernel>,
        }
        let index = directory.join(INDEX);
        let bytes = read(&index, "a corpus's index", MAX_INDEX_BYTES)?;
        let invalid = |reason: String| Error::InvalidCorpus { path: index.clone(), reason };
        let text = crate::text::decode(&bytes).ok_or_else(|| invalid("it is not text".into()))?;
        let text = crate::text::plain(&text);
        let malformed = |error: toml::de::Error| invalid(error.to_string().trim_end().into());
        let Index::<toml::Table> { schema, .. } = toml::from_str(&text).map_err(malformed)?;
        if schema != SCHEMA {
            return Err(invalid(format!("it has schema {schema}, and this hrx reads {SCHEMA}")));
        }
        let Index { kernel: kernels, .. } = toml::from_str(&text).map_err(malformed)?;
        Ok(Self { index, kernels })
    }

    /// Each kernel at each of its shapes.
    pub fn cases(&self) -> impl Iterator<Item = Case<'_>> {
        self.kernels.iter().flat_map(|kernel| {
            kernel.shapes.iter().map(|shape| Case { corpus: self, kernel, shape: shape.clone() })
        })
    }

    /// The kernel with this name, at any shape.
    pub fn case(&self, name: &str, shape: Shape) -> Option<Case<'_>> {
        let kernel = self.kernels.iter().find(|kernel| kernel.name == name)?;
        Some(Case { corpus: self, kernel, shape })
    }
}

/// One kernel at one shape. It prints as `matmul/m=200,n=136,k=300`.
#[derive(Clone, Debug)]
pub struct Case<'a> {
    corpus: &'a Corpus,
    kernel: &'a Definition,
    shape: Shape,
}

enum Argument {
    Value(Scalar),
    Buffer { operand: &'static Operand, element: ElementType, bytes: u64 },
}

impl Case<'_> {
    /// The kernel's name.
    pub fn kernel(&self) -> &str {
        &self.kernel.name
    }

    /// The targets that it is for. With none, it is for any.
    pub fn targets(&self) -> &[String] {
        &self.kernel.targets
    }

    /// Whether `name` is its own or its kernel's, as a user may type it.
    pub fn is_called(&self, name: &str) -> bool {
        [self.kernel(), &self.to_string()].iter().any(|own| own.eq_ignore_ascii_case(name.trim()))
    }

    /// Whether this would build and run on the device; if not, why. Nothing is compiled.
    pub fn supports(&self, device: &DeviceInfo) -> Result<Result<(), String>> {
        let Definition { oracle, features, targets, supports, .. } = self.kernel;
        let refuse = |reason: String| Ok(Err(reason));
        if self.target(device).is_none() {
            return refuse(format!("it is for {}", targets.join(" or ")));
        }
        if let Some(feature) = features.iter().find(|name| !device.features.contains(*name)) {
            return refuse(format!("the device lacks {feature}"));
        }
        if let Some(name) = oracle.dimensions().iter().find(|name| self.dimension(name) == Some(0))
        {
            return refuse(format!("{name} is 0"));
        }
        let limits = &device.limits;
        let names = |name: &str| match name {
            "shared_bytes" => Some(limits.shared_bytes),
            "subgroup_size" => Some(limits.subgroup_size.into()),
            "workgroup_threads" => Some(limits.workgroup_threads.into()),
            _ => self.dimension(name),
        };
        for rule in supports {
            if expression::evaluate(rule, &names).map_err(|reason| self.invalid(reason))? == 0 {
                return refuse(format!("it needs {rule}"));
            }
        }
        for argument in self.arguments()? {
            if let Argument::Buffer { operand, bytes, .. } = argument
                && bytes > limits.binding_bytes.min(limits.buffer_bytes)
            {
                return refuse(format!("{} is larger than the device can bind", operand.name));
            }
        }
        let workgroup = self.kernel.workgroup.unwrap_or([1; 3]);
        match self.groups()?.map(|groups| check_grid(groups, workgroup, limits)) {
            Some(Err(_)) => refuse("its grid is outside the device's limits".into()),
            _ => Ok(Ok(())),
        }
    }

    /// The target that it is compiled for on this device, if the device runs any of its targets.
    pub fn target<'a>(&'a self, device: &'a DeviceInfo) -> Option<&'a str> {
        match self.kernel.targets.as_slice() {
            [] => Some(&device.target),
            targets => targets.iter().map(String::as_str).find(|target| device.runs(target)),
        }
    }

    /// What the compiler is asked.
    pub fn request(&self, target: &str) -> Result<Request> {
        let mut request = Request::new(Source::read(self.path())?, target);
        request.entry.clone_from(&self.kernel.entry);
        for (name, value) in &self.kernel.constants {
            request = request.constant(name, self.expand(value)?);
        }
        for (name, value) in &self.kernel.options {
            request = request.option(name, self.expand(value)?);
        }
        Ok(request)
    }

    /// Compiles it, unless its file holds compiled code.
    pub fn compile(&self, compiler: &Compiler, target: &str) -> Result<Artifact> {
        let path = self.path();
        let bytes = read(&path, "a corpus's kernel", MAX_KERNEL_BYTES)?;
        match Format::detect(&bytes) {
            Some(_) => Artifact::from_code(bytes, self.kernel.entry.as_deref()),
            None => compiler.compile(&self.request(target)?),
        }
    }

    /// The grid that it is launched with.
    pub fn grid(&self, compiler: &Compiler, artifact: &Artifact) -> Result<Grid> {
        match self.groups()? {
            Some(groups) => Ok(Grid { groups, workgroup: self.kernel.workgroup }),
            None => compiler.launch_grid(artifact, &self.evaluate_all(&self.kernel.workload)?),
        }
    }

    /// Uploads its inputs, and works out the answer.
    pub fn problem(&self, stream: &mut Stream) -> Result<Problem> {
        Problem::new(self, stream)
    }

    /// Compiles it, runs it once and checks its output, without asking [`Self::supports`].
    ///
    /// # Safety
    ///
    /// The caller trusts the corpus: its kernels stay within the arguments that it describes.
    #[allow(unsafe_code)]
    pub unsafe fn run(&self, compiler: &Compiler, stream: &mut Stream) -> Result<Verdict> {
        let device = stream.device().clone();
        let info = device.info();
        let target = self.target(info).unwrap_or_else(|| &self.kernel.targets[0]);
        let artifact = self.compile(compiler, target)?;
        let (kernel, grid) = (device.load(&artifact)?, self.grid(compiler, &artifact)?);
        let problem = self.problem(stream)?;
        // SAFETY: the caller's promise.
        unsafe { stream.dispatch(&kernel, grid, &problem.args()?) }?;
        problem.check(stream)
    }

    fn path(&self) -> PathBuf {
        self.corpus.index.with_file_name(&self.kernel.source)
    }

    fn groups(&self) -> Result<Option<[u32; 3]>> {
        let Some(grid) = &self.kernel.grid else { return Ok(None) };
        if !(1..=3).contains(&grid.len()) {
            return Err(self.invalid("a grid has one to three sizes"));
        }
        let sizes = self.evaluate_all(grid)?;
        let size =
            |axis| sizes.get(axis).map_or(1, |&size| u32::try_from(size).unwrap_or(u32::MAX));
        Ok(Some(std::array::from_fn(size)))
    }

    fn arguments(&self) -> Result<Vec<Argument>> {
        let Definition { oracle, args, .. } = self.kernel;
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
            let value = self.expand(value)?;
            let parse = |element| Scalar::parse(element, &value);
            return Ok(ElementType::from_name(element).and_then(parse).map(Argument::Value));
        }
        let (name, element) = text.split_once(':').unwrap_or_default();
        let operand = self.kernel.oracle.operands().iter().find(|operand| operand.name == name);
        let Some((operand, element)) = operand.zip(ElementType::from_name(element)) else {
            return Ok(None);
        };
        let bytes = self.evaluate(operand.len)?.saturating_mul(element.size() as u64);
        Ok(Some(Argument::Buffer { operand, element, bytes }))
    }

    fn dimension(&self, name: &str) -> Option<u64> {
        self.shape.get(name).copied().or(self.kernel.oracle.switches().contains(&name).then_some(0))
    }

    fn evaluate(&self, text: &str) -> Result<u64> {
        expression::evaluate(text, &|name| self.dimension(name)).map_err(|why| self.invalid(why))
    }

    fn evaluate_all(&self, texts: &[String]) -> Result<Vec<u64>> {
        texts.iter().map(|text| self.evaluate(text)).collect()
    }

    fn expand(&self, text: &str) -> Result<String> {
        expression::expand(text, &|name| self.dimension(name)).map_err(|why| self.invalid(why))
    }

    fn invalid(&self, reason: impl fmt::Display) -> Error {
        Error::InvalidCorpus {
            path: self.corpus.index.clone(),
            reason: format!("{self}: {reason}"),
        }
    }
}

impl fmt::Display for Case<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let order = self.kernel.oracle.dimensions();
        let mut sizes: Vec<_> = self.shape.iter().collect();
        sizes.sort_by_key(|(name, _)| order.iter().take_while(|known| *known != name).count());
        let sizes: Vec<_> = sizes.iter().map(|(name, size)| format!("{name}={size}")).collect();
        f.pad(&format!("{}/{}", self.kernel.name, sizes.join(",")))
    }
}
