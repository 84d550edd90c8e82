//! Whether each required patch's case still fails without it.

use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::time::Duration;

use hrx_exec::api::capability::{Cell, Table};
use hrx_exec::api::compile::CompilerExt;
use hrx_exec::{Compiler, Device};
use hrx_install::error::IoContext;
use hrx_tools::terminal::{self, NOTHING_CHECKED, Outcome};
use hrx_tools::watchdog;

use super::QualifyError;
use super::measure::{self, Bench, Choices, brief};
use super::record::{PatchName, Required, Standing};
use super::variants::Variants;
use crate::build::BuildError;
use crate::probe::{self, ProbeError, subject};
use crate::recipe::format::Need;
use crate::stage::problem::AuditError;

/// The hidden command that runs one case.
pub const COMMAND: &str = "__case";
/// The case that is the recipe's own build, with its audit.
const BUILD: &str = "build";
/// What starts a case that is a cell of the capability table.
const PROBE: &str = "probe:";

enum Trial {
    Passes,
    Fails(String),
    Unknown(String),
}

/// Builds the recipe without each required patch that names a case, and tries the case.
pub fn check(
    variants: &mut Variants<'_>,
    bench: Result<&Bench<'_>, &String>,
    choices: &Choices,
) -> crate::Result<Vec<Required>> {
    let required = variants.patches.iter().filter(|(_, patch)| patch.need == Need::Required);
    let required: Vec<_> = required
        .map(|(name, patch)| (name.clone(), patch.case.as_ref().map(ToString::to_string)))
        .collect();
    let judge = |(patch, case): (PatchName, Option<String>)| {
        let (standing, detail) = match &case {
            None => (Standing::NotChecked, "it names no case".into()),
            Some(case) => {
                standing(variants, &patch, case, &|stage| match case.strip_prefix(PROBE) {
                    _ if case == BUILD => Ok(Trial::Passes),
                    Some(cell) => probed(stage, &patch, cell),
                    None => bench.map_or_else(
                        |why| Ok(Trial::Unknown(why.clone())),
                        |bench| in_child(stage, case, bench, choices),
                    ),
                })?
            }
        };
        Ok(Required { patch, case, standing, detail })
    };
    required.into_iter().map(judge).collect()
}

fn standing(
    variants: &mut Variants<'_>,
    patch: &PatchName,
    case: &str,
    trial: &dyn Fn(&Path) -> crate::Result<Trial>,
) -> crate::Result<(Standing, String)> {
    // The question is about the required set: an optional patch may rest on this one, or spoil its case.
    match trial(&variants.with(&[])?)? {
        Trial::Passes => {}
        Trial::Fails(why) => return Ok((Standing::Broken, why)),
        Trial::Unknown(why) => return Ok((Standing::NotChecked, why)),
    }
    terminal::note(format!("Building without {}", patch.file));
    let mut left_out = variants.optional();
    left_out.push(patch.clone());
    let unpatched = match variants.without(&left_out) {
        Ok(stage) => trial(&stage)?,
        Err(ref error) if let Some(BuildError::Patch { patch, .. }) = error.downcast_ref() => {
            Trial::Unknown(format!("{patch} does not apply without it"))
        }
        Err(error)
            if error.is::<BuildError>() || error.is::<AuditError>() || error.is::<ProbeError>() =>
        {
            let why = error.to_string().lines().next().unwrap_or_default().to_owned();
            match case {
                BUILD => Trial::Fails(why),
                _ => Trial::Unknown(format!("the recipe does not build without it: {why}")),
            }
        }
        Err(error) => return Err(error),
    };
    Ok(match unpatched {
        Trial::Passes => (Standing::CanRetire, "its case passes without it".into()),
        Trial::Fails(why) => (Standing::Needed, why),
        Trial::Unknown(why) => (Standing::NotChecked, why),
    })
}

fn probed(stage: &Path, patch: &PatchName, cell: &str) -> crate::Result<Trial> {
    let table = Table::read(stage, &probe::compiler(stage)?)?;
    let found =
        cell.split_once('/').and_then(|(feature, target)| table.as_ref()?.cell(feature, target));
    let unknown = || QualifyError::UnknownCell { patch: patch.file.clone(), cell: cell.into() };
    Ok(match found.ok_or_else(unknown)? {
        Cell::Supported => Trial::Passes,
        Cell::Unsupported { message } => Trial::Fails(message.clone()),
        Cell::NotMeasured { reason } => Trial::Unknown(reason.clone()),
    })
}

/// An unpatched compiler is expected to misbehave, so it gets a process of its own.
fn in_child(
    stage: &Path,
    case: &str,
    bench: &Bench<'_>,
    choices: &Choices,
) -> crate::Result<Trial> {
    if !bench.corpus().cases().any(|known| known.is_called(case)) {
        return Err(QualifyError::unknown_case(case, bench.corpus()).into());
    }
    let program = probe::own_program()?;
    let mut command = Command::new(&program);
    command.arg(COMMAND).arg(stage).stdin(Stdio::null());
    command.arg(format!("--only={case}")).arg(format!("--device={}", bench.device.index));
    command.arg(format!("--timeout={}", choices.timeout));
    command.args(choices.corpus.iter().flat_map(|directory| [Path::new("--corpus"), directory]));
    let ended = command.output().doing("start", &program)?;
    let said = String::from_utf8_lossy(&ended.stderr);
    let why = said.split_once("error: ").map_or(&*said, |(_, why)| why);
    let why = why.split_whitespace().collect::<Vec<_>>().join(" ");
    Ok(match ended.status.code() {
        Some(0) => Trial::Passes,
        Some(1) => Trial::Fails(why),
        Some(_) => Trial::Unknown(why),
        None => Trial::Fails(format!("the process crashed or hung ({})", ended.status)),
    })
}

/// The child's side. Only the case's own failure gives the exit status 1.
pub fn run_cases(stage: &Path, choices: &Choices) -> Outcome {
    let limit = Duration::from_secs(choices.timeout);
    let tried = || -> crate::Result<Trial> {
        let bundle = subject::stage(stage)?;
        let compiler = Compiler::bare(&bundle.library("compiler")?)?;
        let mut stream = Device::open(&bundle, choices.device.clone())?.stream()?;
        stream.set_timeout(Some(limit));
        let corpus = measure::corpus(choices.corpus.as_deref(), &bundle)?;
        let mut trial = Trial::Unknown("the device runs none of its shapes".into());
        for case in corpus.iter().flat_map(|corpus| corpus.cases()) {
            if choices.only.iter().any(|name| case.is_called(name))
                && case.supports(stream.device().info())?.is_ok()
            {
                #[allow(unsafe_code)]
                // SAFETY: whoever asks for a recipe to be qualified vouches for it and its corpus.
                let run = || unsafe { case.run(&compiler, &mut stream) };
                let verdict = watchdog::within(2 * limit, run);
                trial = match verdict.map_or_else(|error| Some(brief(error)), |it| it.fault) {
                    Some(fault) => return Ok(Trial::Fails(format!("{case}: {fault}"))),
                    None => Trial::Passes,
                };
            }
        }
        Ok(trial)
    };
    let (status, why) = match tried().unwrap_or_else(|error| Trial::Unknown(brief(error))) {
        Trial::Passes => return Ok(ExitCode::SUCCESS),
        Trial::Fails(why) => (1, why),
        Trial::Unknown(why) => (NOTHING_CHECKED, why),
    };
    terminal::error(why);
    Ok(status.into())
}
