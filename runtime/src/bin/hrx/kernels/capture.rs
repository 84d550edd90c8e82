//! `hrx report capture`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, ExitStatus};
use std::time::Duration;
use std::{env, fs};

use hrx::Bundle;
use hrx::exec::{self, Artifact, Compiler, Device, DeviceInfo, Format, Grid, Selector};
use hrx_exec::artifact::Capture;
use hrx_install::error::IoContext;
use hrx_tools::corpus::{Case, Corpus};
use hrx_tools::terminal::{self, NOTHING_CHECKED, Outcome};

use super::compile::Flags;
use super::packet::{KIND, Listing, Packet, SCHEMA};
use crate::Context;

/// Set in the process that loads the driver.
const IN_CHILD: &str = "HRX_CAPTURE_CHILD";
const FORCE_FAMILY: &str = "RADV_FORCE_FAMILY";
/// From Mesa 26.1 a preloaded shim stands in for the kernel's driver, and this names its GPU.
const SHIM_GPU: &str = "AMDGPU_GPU_ID";
/// One GPU, as Mesa 22.3 and later ones call it. Each aborts at the other name.
const RENAMED: [&str; 2] = ["gfx1100", "navi31"];
const RUN_LIMIT: Duration = Duration::from_secs(120);

/// Record what RADV makes of one dispatch: its native listing, registers, LDS, spills and code size
///
/// The shader cache is off, and nothing is timed. Exits 3 if there is no driver to ask.
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  \
    hrx report capture matmul.comp -D M=64 -D N=64 -D K=64 --grid 4,4 --family gfx1100\n  \
    hrx report capture --case gemm-f16/m=256,n=256,k=512 --out radv.json")]
#[command(mut_arg("device", |arg| arg.help("The device, by its index [default: the first that RADV drives]")))]
pub struct Args {
    /// The kernel's source or SPIR-V
    #[arg(required_unless_present = "case", requires = "grid")]
    kernel: Option<PathBuf>,
    /// How many workgroups the dispatch has
    #[arg(long, short, value_name = "X[,Y[,Z]]", value_parser = super::run::sizes)]
    grid: Option<[u32; 3]>,
    /// Take the dispatch from the bundle's corpus; a real device also runs and checks it
    #[arg(long, value_name = "NAME", conflicts_with_all = ["kernel", "grid", "constants", "options", "entry"])]
    case: Option<String>,
    /// Use RADV's null device for this GPU, such as gfx1100 or gfx1151; nothing is run
    #[arg(long, env = FORCE_FAMILY, hide_env_values = true)]
    family: Option<String>,
    /// Where to write the capture
    #[arg(long, short, value_name = "FILE", default_value = "capture.json")]
    out: PathBuf,
    /// Print the capture as JSON, in place of its path
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error(
        "found no device that RADV drives\nhint: install Mesa's Vulkan drivers, and with no AMD GPU name one to compile for, as in `--family gfx1100`"
    )]
    NoRadv,
    #[error(
        "RADV offers no null device for {0}\nhint: install Mesa's Vulkan drivers; from Mesa 26.1, preload mesa-drm-shim's amdgpu shim and set {SHIM_GPU} in place of --family"
    )]
    NoNullDevice(String),
    #[error(
        "the driver ended the process ({0})\nhint: RADV does that for a family that it doesn't know; try gfx1100, or a newer Mesa: 25.0 has gfx1151"
    )]
    Died(ExitStatus),
    #[error("the bundle's corpus has no case called {0:?}\nhint: `hrx selftest` lists them")]
    UnknownCase(String),
    #[error("{case} does not suit {device}: {reason}\nhint: choose another case or device")]
    Unsuited { case: String, device: String, reason: String },
    #[error("{} is the kernel, and would be overwritten\nhint: name another file", .0.display())]
    OverKernel(PathBuf),
}

pub fn run(mut args: Args, context: &Context) -> Outcome {
    if env::var_os(IN_CHILD).is_none() {
        let family = args.family.map(|name| name.trim().to_ascii_lowercase());
        let family = family.as_deref().filter(|name| !name.is_empty());
        let mut status = in_child(family)?;
        if status.code().is_none() && family.is_some_and(|name| RENAMED.contains(&name)) {
            let other = RENAMED.into_iter().find(|name| Some(*name) != family);
            terminal::note(format_args!("Trying its other name, {}", other.unwrap_or_default()));
            status = in_child(other)?;
        }
        return Ok(ExitCode::from(status.code().ok_or(Failure::Died(status))? as u8));
    }
    args.family = env::var(FORCE_FAMILY).ok();
    let original = args.kernel.as_ref().and_then(|path| fs::canonicalize(path).ok());
    if original.is_some() && fs::canonicalize(&args.out).ok() == original {
        return Err(Failure::OverKernel(args.out).into());
    }
    let bundle = context.bundle()?;
    let devices = hrx_exec::api::device::devices_or_fault(&bundle)?;
    let info = match choose(&args, &devices) {
        Ok(info) => info,
        Err(error) => {
            terminal::error(error);
            return Ok(ExitCode::from(NOTHING_CHECKED));
        }
    };
    let (packet, is_right) = capture(&args, &bundle, info)?;
    super::write_json(&args.out, &packet)?;
    terminal::note(format_args!("{}, {}: {}", packet.device, packet.driver, packet.status));
    if packet.listing.as_ref().is_none_or(|listing| listing.name != "Assembly") {
        terminal::warn("this driver gave no native listing");
    }
    match args.json {
        true => terminal::json(&packet),
        false => terminal::out(args.out.display()),
    }
    Ok(if is_right { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs this command again with the variables that a driver reads as it loads.
fn in_child(family: Option<&str>) -> hrx::Result<ExitStatus> {
    let program = env::current_exe().doing("find", "/proc/self/exe".as_ref())?;
    let mut command = Command::new(&program);
    command.args(env::args_os().skip(1)).env(IN_CHILD, "1");
    command.env("MESA_SHADER_CACHE_DISABLE", "true").env("__GL_SHADER_DISK_CACHE", "0");
    command.env_remove(FORCE_FAMILY).envs(family.map(|family| (FORCE_FAMILY, family)));
    command.status().doing("start", &program)
}

fn is_radv(info: &DeviceInfo) -> bool {
    info.driver.starts_with("radv")
}

fn choose<'a>(args: &Args, devices: &'a [DeviceInfo]) -> Result<&'a DeviceInfo, Box<dyn Error>> {
    let mut radv = devices.iter().filter(|info| is_radv(info));
    Ok(match (&args.flags.device, &args.family) {
        (Some(selector), _) => selector.pick(devices)?,
        (None, None) => radv.next().ok_or(Failure::NoRadv)?,
        // A Mesa that ignores the variable may still list another GPU.
        (None, Some(family)) => radv
            .find(|info| info.name.to_ascii_lowercase().contains(family))
            .ok_or_else(|| Failure::NoNullDevice(family.clone()))?,
    })
}

/// The capture, and whether the kernel's answer was right, if it was run.
fn capture(
    args: &Args,
    bundle: &Bundle,
    info: &DeviceInfo,
) -> Result<(Packet, bool), Box<dyn Error>> {
    let corpus = args.case.as_ref().map(|_| Corpus::of(bundle)).transpose()?.flatten();
    let case = args.case.as_ref().map(|name| find(corpus.as_ref(), name, info)).transpose()?;
    let target = args.flags.target.as_ref().unwrap_or(&info.target);
    let (artifact, grid) = match (&case, args.kernel.as_ref().zip(args.grid)) {
        (Some(case), _) => {
            let compiler = Compiler::new(bundle)?;
            let artifact = case.compile(&compiler, target)?;
            let grid = case.grid(&compiler, &artifact)?;
            (artifact, grid)
        }
        (None, Some((path, groups))) => {
            let bytes = super::read(path)?;
            let artifact = match Format::detect(&bytes) {
                None => args.flags.compile(bundle, path, target, Some(info))?.1,
                Some(_) if args.flags.needs_source() => {
                    return Err(super::run::AlreadyCompiled(path.clone()).into());
                }
                Some(_) => args.flags.precompiled(bytes)?,
            };
            (artifact, Grid::from(groups))
        }
        (None, None) => unreachable!("the arguments require a case, or a kernel and a grid"),
    };
    let name = Path::new(artifact.report().source.as_deref().unwrap_or("the kernel"));
    let capture =
        args.flags.limits.apply("loading", name, || Capture::of(bundle, info, &artifact, grid))?;

    let is_null = info.unusable.is_some() || is_radv(info) && env::var_os(SHIM_GPU).is_some();
    let case_to_run = case.as_ref().filter(|_| !is_null);
    let fault = case_to_run.map(|case| check(case, bundle, info, &artifact, grid)).transpose()?;
    let status = match &fault {
        None if is_null => "compiled but not run: this is RADV's null device".into(),
        None => "compiled but not run: only a --case has inputs".into(),
        Some(None) => "run, and matched the CPU".into(),
        Some(Some(fault)) => format!("run, and FAILED: {fault}"),
    };
    let packet = Packet {
        schema: SCHEMA,
        kind: KIND.into(),
        bundle: bundle.is_verified().then(|| bundle.digest()),
        device: info.name.clone(),
        driver: info.driver.clone(),
        ran: fault.is_some(),
        status,
        case: case.map(|case| case.to_string()),
        grid: grid.groups,
        subgroup_size: capture.subgroup_size,
        resources: capture.resources(),
        instructions: capture.instructions(),
        kernel: artifact.report().clone(),
        spirv: artifact.code().iter().map(|byte| format!("{byte:02x}")).collect(),
        listing: capture.listing().cloned().map(|(name, text)| Listing { name, text }),
        statistics: capture.statistics,
    };
    Ok((packet, fault.flatten().is_none()))
}

/// The case called `name`, or the first of that kernel's.
fn find<'a>(
    corpus: Option<&'a Corpus>,
    name: &str,
    info: &DeviceInfo,
) -> Result<Case<'a>, Box<dyn Error>> {
    let case = corpus.into_iter().flat_map(Corpus::cases).find(|case| case.is_called(name));
    let case = case.ok_or_else(|| Failure::UnknownCase(name.into()))?;
    let unsuited =
        |reason| Failure::Unsuited { case: case.to_string(), device: info.name.clone(), reason };
    // A null device has no memory, so no buffer would fit it.
    if info.unusable.is_none() {
        case.supports(info)?.map_err(unsuited)?;
    }
    Ok(case.on(info))
}

/// Runs the captured code once, and says what is wrong with its output.
fn check(
    case: &Case<'_>,
    bundle: &Bundle,
    info: &DeviceInfo,
    artifact: &Artifact,
    grid: Grid,
) -> exec::Result<Option<String>> {
    let device = Device::open(bundle, Selector::Index(info.index))?;
    let (kernel, mut stream) = (device.load(artifact)?, device.stream()?);
    stream.set_timeout(Some(RUN_LIMIT));
    let problem = case.problem(&mut stream)?;
    #[allow(unsafe_code)]
    // SAFETY: the corpus is trusted as the bundle's libraries are.
    unsafe { stream.dispatch(&kernel, grid, &problem.args()?) }?;
    Ok(problem.check(&mut stream)?.fault)
}
