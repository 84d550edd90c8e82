//! `hrx run`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use hrx::exec::{Device, DeviceKind, Format, Grid};
use hrx_tools::terminal::{self, Outcome};

use super::arguments::{self, Argument};
use super::compile::Flags;
use crate::Context;

const ARGUMENTS: &str = "\
Arguments, one for each of the kernel's parameters (`hrx report show` lists them):
  FILE.npy                   a buffer with this array
  1,2,3                      a buffer with these values
  out:FILE.npy:SHAPE[:TYPE]  a buffer of zeros, such as 64x32, saved afterwards; `-` prints it
  inout:FILE.npy             a buffer with this array, saved over it afterwards
  7, 0.5, u32:7              a value, with its type if the code does not say
  f32:-1,2   f32:-1e-3       with the type in front, neither is taken for a flag

An N x 3 array is padded for a `vec3[]`, and a structured array is laid out as the kernel's structure.

Example:
  hrx run add.comp --grid 1 1,2,3 10,20,30 out:-:3 3
  hrx run matmul.comp -D M=64 -D N=64 -D K=64 --grid 4,4 a.npy b.npy out:c.npy:64x64";

/// Compile a kernel, or take compiled code, and run it once on arrays from .npy files
///
/// A kernel is native code: it must stay within the arrays that it is given.
#[derive(clap::Args)]
#[command(after_help = ARGUMENTS)]
pub struct Args {
    /// The kernel's source or compiled code
    kernel: PathBuf,
    /// Its arguments, in order
    #[arg(allow_negative_numbers = true)]
    args: Vec<String>,
    /// How many workgroups to launch
    #[arg(long, short, value_name = "X[,Y[,Z]]", value_parser = sizes, required_unless_present = "workload")]
    grid: Option<[u32; 3]>,
    /// Threads in a workgroup, if the kernel does not fix them
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = sizes)]
    workgroup: Option<[u32; 3]>,
    /// Dynamic shared memory (LDS) for each workgroup, on top of what the kernel declares
    #[arg(long, value_name = "BYTES")]
    shared: Option<u32>,
    /// Let the kernel's own launch configuration choose the grid, from these sizes
    #[arg(long, value_name = "N,...", value_delimiter = ',', conflicts_with_all = ["grid", "workgroup"])]
    workload: Vec<u64>,
    /// Give up on the device after this long
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    #[command(flatten)]
    flags: Flags,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{} is not a file, and only compiled code can be piped in\nhint: save the source, or pipe it through `hrx compile /dev/stdin -o /dev/stdout`",
    .0.display()
)]
struct Piped(PathBuf);

#[derive(Debug, thiserror::Error)]
#[error(
    "{} is already compiled, and --define, --workload and any --option but spec.ID need source\nhint: give the source, or leave them out",
    .0.display()
)]
pub struct AlreadyCompiled(pub PathBuf);

pub fn sizes(text: &str) -> Result<[u32; 3], &'static str> {
    let sizes = arguments::dimensions(text).filter(|sizes: &Vec<u32>| sizes.len() <= 3);
    let sizes = sizes.ok_or("give one to three whole numbers, as in 16,16")?;
    Ok(std::array::from_fn(|axis| sizes.get(axis).copied().unwrap_or(1)))
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().and_then(|n| Duration::try_from_secs_f64(n).ok());
    seconds.ok_or("give a number of seconds")
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let Args { kernel: path, args, grid, workgroup, shared, workload, timeout, flags } = args;
    let bytes = super::read(&path)?;
    let role = if Format::detect(&bytes).is_some() { "device" } else { "compiler" };
    let bundle = context.bundle_with(role)?;
    let device = Device::open(&bundle, flags.selector())?;
    let info = device.info();
    if flags.device.is_none() && info.kind == DeviceKind::Cpu {
        terminal::warn(super::no_gpu(info));
    }
    let grid =
        grid.map(Grid::from).map(|grid| workgroup.map_or(grid, |size| grid.with_workgroup(size)));
    let (artifact, grid) = match (Format::detect(&bytes), grid) {
        (None, _) if !path.is_file() => return Err(Piped(path).into()),
        (None, _) => {
            let target = flags.target.as_ref().unwrap_or(&info.target);
            let (compiler, artifact) = flags.compile(&bundle, &path, target, Some(info))?;
            let grid = grid.map_or_else(|| compiler.launch_grid(&artifact, &workload), Ok)?;
            (artifact, grid)
        }
        (Some(_), Some(grid)) if !flags.needs_source() => (flags.precompiled(bytes)?, grid),
        (Some(_), _) => return Err(AlreadyCompiled(path).into()),
    };
    let grid = shared.map_or(grid, |bytes| grid.with_shared_bytes(bytes));
    let kernel = flags.limits.apply("loading", &path, || device.load(&artifact))?;
    let signature = kernel.signature();
    let parameters = signature.parameters_for(args.len())?;

    let mut stream = device.stream()?;
    stream.set_timeout(timeout);
    let layouts = hrx_exec::code::buffer_layouts(&artifact)?;
    let layout = |index: usize| layouts.get(index).and_then(Option::as_ref);
    let parameters = parameters.iter().enumerate().map(|(index, it)| (it, layout(index)));
    let arguments = (args.iter().zip(parameters).enumerate())
        .map(|(index, (text, parameter))| Argument::new(index, text, parameter, &mut stream))
        .collect::<Result<Vec<_>, _>>()?;
    super::output::check(arguments.iter().filter_map(Argument::file))?;
    let bound = arguments.iter().map(Argument::arg).collect::<Result<Vec<_>, _>>()?;
    // The arguments' memory must not count against the compiler.
    stream.synchronize()?;
    let start = info.timestamps.then(|| stream.timestamp()).transpose()?;
    #[allow(unsafe_code)]
    // SAFETY: whoever runs a kernel from a shell vouches for it, as for any program.
    unsafe { stream.dispatch(&kernel, grid, &bound) }?;
    let end = info.timestamps.then(|| stream.timestamp()).transpose()?;
    if info.kind == DeviceKind::Cpu && timeout.is_none() {
        flags.limits.first_run(&path, &mut stream)?;
    }
    stream.synchronize()?;
    let time = start.zip(end).map(|(start, end)| end.since(&start)).transpose()?;

    arguments::save(&arguments, &mut stream)?;
    let time = time.map(|time| format!(" in {time:.1?}")).unwrap_or_default();
    terminal::note(format_args!("ran {} on {}{time}", path.display(), info.name));
    Ok(ExitCode::SUCCESS)
}
