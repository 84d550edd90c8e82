//! What a device is, and how one is chosen.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use super::element::ElementType;

/// What sort of processor a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DeviceKind {
    /// A discrete, integrated or virtual GPU.
    Gpu,
    /// A neural processor.
    Npu,
    /// A driver that runs kernels on the host's processors, such as lavapipe.
    Cpu,
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Gpu => "GPU",
            Self::Npu => "NPU",
            Self::Cpu => "CPU",
        })
    }
}

/// The largest launches and allocations that a device takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Limits {
    /// Threads along each axis of a workgroup.
    pub workgroup_size: [u32; 3],
    /// Threads in a workgroup.
    pub workgroup_threads: u32,
    /// Workgroups along each axis of a grid.
    pub groups: [u32; 3],
    /// Threads along any one axis of a grid.
    pub axis_threads: u64,
    /// Bytes of workgroup memory (`shared`, LDS) in a kernel.
    pub shared_bytes: u64,
    /// Bytes in one buffer.
    pub buffer_bytes: u64,
    /// Bytes in a view that is passed to a kernel. A kernel that takes addresses may allow more.
    pub binding_bytes: u64,
    /// Any kernel takes a view that starts at a multiple of this many bytes.
    pub binding_alignment: u64,
    /// Bytes of memory on the device, or 0 if the driver doesn't say.
    pub memory_bytes: u64,
    /// Threads in a subgroup (wave, warp). A SPIR-V kernel runs at this size unless it asks for
    /// another, with a specialisation constant called `hrx_subgroup_size`.
    pub subgroup_size: u32,
    /// The smallest subgroup that a kernel may ask for.
    pub min_subgroup_size: u32,
    /// The largest subgroup that a kernel may ask for.
    pub max_subgroup_size: u32,
}

/// A product of cooperative matrices that a device has: `result = a × b + c`, where `a` is
/// `m` by `k` and `b` is `k` by `n`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MatrixShape {
    /// Rows of `a`, `c` and the result.
    pub m: u32,
    /// Columns of `b`, `c` and the result.
    pub n: u32,
    /// Columns of `a`, and rows of `b`.
    pub k: u32,
    /// The type of `a`'s elements.
    pub a: ElementType,
    /// The type of `b`'s elements.
    pub b: ElementType,
    /// The type of `c`'s elements.
    pub c: ElementType,
    /// The type of the result's elements.
    pub result: ElementType,
    /// With `None`, one subgroup holds matrices of just these sizes. Otherwise a workgroup of this
    /// many threads holds them, and each size may be a multiple of the one given here.
    pub workgroup_threads: Option<u32>,
}

/// A device, as [`devices`](crate::devices) lists it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its place in the list.
    pub index: usize,
    /// Its product name.
    pub name: String,
    /// What sort of processor it is.
    pub kind: DeviceKind,
    /// The target to compile for, such as `vulkan1.3` or `gfx1151`.
    pub target: String,
    /// Other targets whose kernels it loads: older versions, or the NPU beside a GPU.
    pub other_targets: Vec<String>,
    /// The driver's name and version.
    pub driver: String,
    /// Its limits.
    pub limits: Limits,
    /// The optional features that kernels may use, named as in [`Report`](crate::Report).
    pub features: BTreeSet<String>,
    /// The products that its matrix units have, for kernels that use cooperative matrices.
    pub matrix_shapes: Vec<MatrixShape>,
    /// Whether [`Stream::timestamp`](crate::Stream::timestamp) works.
    pub timestamps: bool,
    /// Why it cannot be opened, if it cannot.
    pub unusable: Option<String>,
    /// Anything else that its user should be told.
    pub notes: Vec<String>,
}

impl DeviceInfo {
    /// Whether it loads kernels that were compiled for `target`.
    pub fn runs(&self, target: &str) -> bool {
        self.target == target || self.other_targets.iter().any(|other| other == target)
    }
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { index, name, kind, target, driver, .. } = self;
        write!(f, "{index}: {name} ({kind}, {target}, {driver})")?;
        if let Some(reason) = &self.unusable {
            write!(f, "; unusable: {reason}")?;
        }
        self.notes.iter().try_for_each(|note| write!(f, "; {note}"))
    }
}

/// Which device to open. A CPU driver is chosen only by [`Self::Cpu`], [`Self::GpuOrCpu`] or its
/// index.
///
/// It parses from `gpu`, `npu`, `cpu`, a number, or else a target.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Selector {
    /// The first GPU. Discrete ones are listed first.
    Gpu,
    /// The first NPU.
    Npu,
    /// The first CPU driver.
    Cpu,
    /// The first GPU, or a CPU driver if the machine lists no GPU, not even an unusable one.
    GpuOrCpu,
    /// The device with this [`DeviceInfo::index`].
    Index(usize),
    /// The first GPU or NPU with this target, or else one that also runs it.
    Target(String),
}

impl Selector {
    pub(crate) fn choose<'a>(&self, devices: &'a [DeviceInfo]) -> Option<&'a DeviceInfo> {
        let first = |matches: &dyn Fn(&DeviceInfo) -> bool| {
            devices.iter().filter(|info| matches(info)).min_by_key(|info| info.unusable.is_some())
        };
        let of_kind = |kind| first(&|info| info.kind == kind);
        match self {
            Self::Gpu => of_kind(DeviceKind::Gpu),
            Self::Npu => of_kind(DeviceKind::Npu),
            Self::Cpu => of_kind(DeviceKind::Cpu),
            Self::GpuOrCpu => of_kind(DeviceKind::Gpu).or_else(|| of_kind(DeviceKind::Cpu)),
            Self::Index(index) => devices.get(*index),
            Self::Target(target) => {
                first(&|info| info.kind != DeviceKind::Cpu && info.target == *target)
                    .or_else(|| first(&|info| info.kind != DeviceKind::Cpu && info.runs(target)))
            }
        }
    }
}

impl FromStr for Selector {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        let text = text.trim().to_ascii_lowercase();
        Ok(match text.as_str() {
            "gpu" => Self::Gpu,
            "npu" => Self::Npu,
            "cpu" => Self::Cpu,
            _ => text.parse().map_or(Self::Target(text), Self::Index),
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Gpu => f.write_str("GPU"),
            Self::Npu => f.write_str("NPU"),
            Self::Cpu => f.write_str("CPU driver"),
            Self::GpuOrCpu => f.write_str("GPU or CPU driver"),
            Self::Index(index) => write!(f, "device with the index {index}"),
            Self::Target(target) => write!(f, "GPU or NPU with the target {target:?}"),
        }
    }
}
