//! One kernel of a catalog, at one shape and on one device.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;

use super::{Catalog, Entry, MatrixUse, expression};
use crate::artifact::{Request, Source};
use crate::error::{Error, Result};
use crate::limits::check_grid;
use crate::types::element::ElementType;
use crate::types::grid::Grid;
use crate::types::info::{DeviceInfo, DeviceKind};

const MAX_KERNEL_BYTES: u64 = 256 << 20;

/// A problem's dimensions, by name.
pub type Shape = BTreeMap<String, u64>;

/// A kernel with the values that its expressions see.
#[derive(Clone, Debug)]
pub struct Instance<'a> {
    catalog: &'a Catalog,
    /// The kernel.
    pub entry: &'a Entry,
    shape: Shape,
    device: DeviceValues,
}

/// What expressions know of the device.
#[derive(Clone, Copy, Debug)]
struct DeviceValues {
    cpu: bool,
    shared_bytes: u64,
    subgroup_size: u32,
    workgroup_threads: u32,
    matrix: [u32; 3],
}

/// Stands in where a kernel is compiled with no device at hand.
const TYPICAL_GPU: DeviceValues = DeviceValues {
    cpu: false,
    shared_bytes: 48 << 10,
    subgroup_size: 32,
    workgroup_threads: 1024,
    matrix: [16; 3],
};

impl<'a> Instance<'a> {
    /// The kernel at this shape, for a typical GPU.
    pub fn new(catalog: &'a Catalog, entry: &'a Entry, shape: Shape) -> Self {
        Self { catalog, entry, shape, device: TYPICAL_GPU }
    }

    /// The same for this device, with the largest of its matrix shapes that the kernel's rules
    /// accept.
    #[must_use]
    pub fn on(&self, device: &DeviceInfo) -> Self {
        let with = |matrix| Self {
            device: DeviceValues {
                cpu: device.kind == DeviceKind::Cpu,
                shared_bytes: device.limits.shared_bytes,
                subgroup_size: device.limits.subgroup_size,
                workgroup_threads: device.limits.workgroup_threads,
                matrix,
            },
            ..self.clone()
        };
        let sizes = self.entry.matrix.as_ref().map_or(Vec::new(), |used| used.sizes(device));
        let fitting = sizes.iter().find(|&&size| matches!(with(size).broken_rule(), Ok(None)));
        with(*fitting.or(sizes.first()).unwrap_or(&TYPICAL_GPU.matrix))
    }

    /// Whether it would build and run on the device; if not, why. Nothing is compiled.
    pub fn supports(&self, device: &DeviceInfo) -> Result<Result<(), String>> {
        let Entry { features, targets, matrix, workgroup, .. } = self.entry;
        let refuse = |reason: String| Ok(Err(reason));
        if self.target(device).is_none() {
            return refuse(format!("it is for {}", targets.join(" or ")));
        }
        if let Some(feature) = features.iter().find(|name| !device.features.contains(*name)) {
            return refuse(format!("the device lacks {feature}"));
        }
        if let Some(used) = matrix.as_ref().filter(|used| used.sizes(device).is_empty()) {
            let (inputs, sums) = (&used.inputs, used.accumulators.join(" and "));
            return refuse(format!("the device has no matrices of {inputs} with sums of {sums}"));
        }
        let fitted = self.on(device);
        if let Some(rule) = fitted.broken_rule()? {
            return refuse(format!("it needs {rule}"));
        }
        let workgroup = workgroup.unwrap_or([1; 3]);
        match fitted.grid()?.map(|grid| check_grid(grid.groups, workgroup, &device.limits)) {
            Some(Err(_)) => refuse("its grid is outside the device's limits".into()),
            _ => Ok(Ok(())),
        }
    }

    /// Whether it should be chosen over a later variant that is supported too.
    pub(super) fn is_best(&self) -> Result<bool> {
        Ok(self.first_false(&self.entry.best_if)?.is_none())
    }

    fn broken_rule(&self) -> Result<Option<&'a str>> {
        self.first_false(&self.entry.supports)
    }

    fn first_false(&self, rules: &'a [String]) -> Result<Option<&'a str>> {
        for rule in rules {
            if self.evaluate(rule)? == 0 {
                return Ok(Some(rule));
            }
        }
        Ok(None)
    }

    /// The target that it is compiled for on this device, if the device runs any of its targets.
    pub fn target(&self, device: &'a DeviceInfo) -> Option<&'a str> {
        match self.entry.targets.as_slice() {
            [] => Some(&device.target),
            targets => targets.iter().map(String::as_str).find(|target| device.runs(target)),
        }
    }

    /// What the compiler is asked.
    pub fn request(&self, target: &str) -> Result<Request> {
        let mut request = Request::new(Source::read(self.path())?, target);
        if let Some(entry) = &self.entry.entry {
            request = request.entry(entry);
        }
        for (name, value) in &self.entry.constants {
            request = request.constant(name, self.expand(value)?);
        }
        for (name, value) in &self.entry.options {
            request = request.option(name, self.expand(value)?);
        }
        Ok(request)
    }

    /// The source or compiled code in its file.
    pub fn file(&self) -> Result<Vec<u8>> {
        super::read(&self.path(), "a corpus's kernel", MAX_KERNEL_BYTES)
    }

    fn path(&self) -> PathBuf {
        self.catalog.index.with_file_name(&self.entry.source)
    }

    /// The grid that it is launched with, unless that is left to the compiler.
    pub fn grid(&self) -> Result<Option<Grid>> {
        let Some(axes) = &self.entry.grid else { return Ok(None) };
        if !(1..=3).contains(&axes.len()) {
            return Err(self.invalid("a grid has one to three sizes"));
        }
        let mut groups = [1; 3];
        for (count, text) in groups.iter_mut().zip(axes) {
            *count = u32::try_from(self.evaluate(text)?).unwrap_or(u32::MAX);
        }
        Ok(Some(Grid { workgroup: self.entry.workgroup, ..groups.into() }))
    }

    fn value(&self, name: &str) -> Option<u64> {
        let DeviceValues { cpu, shared_bytes, subgroup_size, workgroup_threads, matrix } =
            self.device;
        Some(match name {
            "cpu" => cpu.into(),
            "shared_bytes" => shared_bytes,
            "subgroup_size" => subgroup_size.into(),
            "workgroup_threads" => workgroup_threads.into(),
            "matrix_m" => matrix[0].into(),
            "matrix_n" => matrix[1].into(),
            "matrix_k" => matrix[2].into(),
            _ => return self.shape.get(name).copied(),
        })
    }

    /// The value of an expression.
    pub fn evaluate(&self, text: &str) -> Result<u64> {
        expression::evaluate(text, &|name| self.value(name)).map_err(|why| self.invalid(why))
    }

    /// Replaces each `{expression}` in `text` with its value.
    pub fn expand(&self, text: &str) -> Result<String> {
        expression::expand(text, &|name| self.value(name)).map_err(|why| self.invalid(why))
    }

    /// An error that blames the kernel's entry.
    pub fn invalid(&self, reason: impl Display) -> Error {
        Error::invalid_corpus(&self.catalog.index, format!("{}: {reason}", self.entry.name))
    }
}

impl MatrixUse {
    /// The sizes at which the device has such matrices, largest first.
    fn sizes(&self, device: &DeviceInfo) -> Vec<[u32; 3]> {
        let is = |element, name: &str| ElementType::from_name(name) == Some(element);
        let shapes = device.matrix_shapes.iter().filter(|shape| {
            shape.workgroup_threads == self.workgroup_threads
                && is(shape.a, &self.inputs)
                && is(shape.b, &self.inputs)
                && shape.c == shape.result
        });
        let has = |size: &[u32; 3], sum: &str| {
            shapes.clone().any(|shape| [shape.m, shape.n, shape.k] == *size && is(shape.c, sum))
        };
        let mut sizes: Vec<_> = shapes.clone().map(|shape| [shape.m, shape.n, shape.k]).collect();
        sizes.retain(|size| self.accumulators.iter().all(|sum| has(size, sum)));
        sizes.sort_by_key(|size| std::cmp::Reverse(size.map(u128::from).iter().product::<u128>()));
        sizes
    }
}
