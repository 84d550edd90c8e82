//! `hrx doctor`. It installs nothing and opens no socket.

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use hrx::{Bundle, Settings};
use hrx_install::bundle::BundleExt;
use hrx_install::host::{check as check_host, is_noexec};
use hrx_install::loader::find_host_library;
use hrx_install::text::{Size, shell_word};
use hrx_install::trust::TrustStore;
use hrx_tools::terminal::{self, Outcome};
use rustix::fs::Access;
use serde::Serialize;
use serde_json::json;

use crate::child::Failure;
use crate::inspect::Standing;
use crate::nodes::{self, State};
use crate::{Context, child, inspect, verify};

/// Below this much free space, the next install is likely to fail.
const LOW_SPACE: u64 = 256 << 20;

/// Check the cache, trust, every installed bundle, host libraries, device nodes and drivers
///
/// Each problem comes with what mends it. Exits 1 if there is any problem.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  hrx doctor --json")]
pub struct Args {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Ok,
    /// Worth knowing, and in the way of nothing that the bundle does.
    Note,
    /// The check could not run.
    Skipped,
    Problem,
}

#[derive(Serialize)]
struct Finding {
    area: &'static str,
    status: Status,
    message: String,
    hint: Option<String>,
}

#[derive(Default)]
struct Findings(Vec<Finding>);

impl Findings {
    fn add(&mut self, area: &'static str, status: Status, message: impl Display) {
        self.0.push(Finding { area, status, message: message.to_string(), hint: None });
    }

    fn advise(
        &mut self,
        area: &'static str,
        status: Status,
        message: impl Display,
        hint: impl Display,
    ) {
        self.0.push(Finding {
            area,
            status,
            message: message.to_string(),
            hint: Some(hint.to_string()),
        });
    }

    fn problem(&mut self, area: &'static str, failure: impl Into<Failure>) {
        let Failure { message, hint } = failure.into();
        self.advise(area, Status::Problem, message, hint);
    }

    fn cache(&mut self, dir: &Path, has_bundle: bool) {
        let existing = dir.ancestors().find(|dir| dir.exists()).unwrap_or(dir);
        let (shown, elsewhere) = (dir.display(), "run `export HRX_CACHE_DIR=DIR` with a directory");
        let free = rustix::fs::statvfs(existing)
            .ok()
            .filter(|disk| disk.f_blocks > 0)
            .map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        // A bundle that is already there works from a full or read-only disk.
        let grave = if has_bundle { Status::Note } else { Status::Problem };
        if !existing.is_dir() {
            self.advise(
                "cache",
                grave,
                format_args!(
                    "{shown} cannot be written, since {} is not a directory",
                    existing.display()
                ),
                format_args!("remove that file, or {elsewhere}"),
            );
        } else if rustix::fs::access(existing, Access::WRITE_OK | Access::EXEC_OK).is_err() {
            self.advise(
                "cache",
                grave,
                format_args!("{shown} cannot be written"),
                format_args!("to install more, {elsewhere} that you can write"),
            );
        } else if is_noexec(existing) {
            self.advise(
                "cache",
                grave,
                format_args!("{shown} is mounted noexec"),
                format_args!("{elsewhere} where programs may run"),
            );
        } else if let Some(free) = free.filter(|free| *free < LOW_SPACE) {
            self.advise(
                "cache",
                Status::Note,
                format_args!("{shown} has only {} free", Size(free)),
                "run `hrx gc`",
            );
        } else {
            self.add("cache", Status::Ok, format_args!("{shown} can be written"));
        }
    }

    fn trust(&mut self, settings: &Settings) {
        let store = TrustStore::new(settings, &terminal::reporter());
        match store.keys().map(|keys| keys.len()) {
            Ok(0) => self.add(
                "trust",
                Status::Ok,
                "no key is stored, so `--key`, `--sha256` or hrx.toml must vouch",
            ),
            Ok(count) => self.add(
                "trust",
                Status::Ok,
                format_args!("{} holds {count} trusted key(s)", store.path().display()),
            ),
            Err(error) => self.problem("trust", error),
        }
    }

    /// Says whether the host has all that `bundle` needs.
    fn host(&mut self, bundle: &Bundle) -> bool {
        let before = self.0.len();
        if let Err(error) = check_host(bundle.manifest()) {
            self.problem("host", error);
        }
        let sonames = &bundle.manifest().host.sonames;
        for (soname, reason) in
            sonames.iter().filter_map(|soname| Some((soname, find_host_library(soname).err()?)))
        {
            let word = shell_word(soname);
            let mend = format!(
                "install the package that `apt-file search {word}` or `dnf provides {word}` names"
            );
            self.advise(
                "host",
                Status::Problem,
                format_args!("the host library {soname} cannot be loaded: {reason}"),
                mend,
            );
        }
        let is_fit = self.0.len() == before;
        if is_fit && bundle.in_store().is_some() {
            self.add(
                "host",
                Status::Ok,
                format_args!("it meets the bundle's stated needs ({} libraries)", sonames.len()),
            );
        }
        is_fit
    }

    /// Without `needed`, a machine with no such node is simply one with no such device.
    fn nodes(&mut self, kind: &nodes::Kind, needed: bool) {
        let grave = if needed { Status::Problem } else { Status::Note };
        for (node, state) in kind.examine() {
            let node = node.display();
            match state {
                State::Usable => {
                    self.add("nodes", Status::Ok, format_args!("{node} can be opened"))
                }
                State::Absent { mend } if needed => {
                    self.advise("nodes", grave, format_args!("{node} is absent"), mend)
                }
                State::Absent { .. } => self.add("nodes", grave, format_args!("{node} is absent")),
                State::Refused { why, mend } => {
                    self.advise("nodes", grave, format_args!("{node} is present, but {why}"), mend)
                }
            }
        }
    }

    fn drivers(&mut self, bundle: &Bundle) {
        if bundle.in_store().is_none() && bundle.libraries().is_empty() {
            return self.advise(
                "load",
                Status::Problem,
                "HRX_RUNTIME_DIR holds no library that hrx knows",
                "name a stage of `hrx-bundle build`, or run `unset HRX_RUNTIME_DIR`",
            );
        }
        let has_devices = bundle.abi("device").is_some();
        let trial = child::try_bundle(bundle, has_devices);
        if trial.loaded.len() < child::loadable(bundle).count() {
            trial.failures.into_iter().for_each(|failure| self.problem("load", failure));
            return self.add(
                "drivers",
                Status::Skipped,
                "not checked, because the libraries do not load",
            );
        }
        self.add("load", Status::Ok, format_args!("every library loads ({})", trial.loaded.len()));
        trial.devices.iter().for_each(|device| self.add("drivers", Status::Ok, device));
        match trial.failures.into_iter().next() {
            Some(failure) => self.problem("drivers", failure),
            None if !has_devices => self.add("drivers", Status::Skipped, "not checked, because the bundle has no device library"),
            None if let Some(name) = narrowing().filter(|_| trial.devices.is_empty()) => self.advise(
                "drivers",
                Status::Problem,
                format_args!("no driver that {name} allows offers a device"), format!("correct {name}, or unset it"),
            ),
            None if trial.devices.is_empty() => self.advise(
                "drivers",
                Status::Problem,
                "no driver offers a device", "install the GPU's driver; for Vulkan on the CPU, run `sudo apt-get install mesa-vulkan-drivers`",
            ),
            None => {}
        }
    }

    /// Says what the last index that was read holds against `bundle`. It works all the same.
    fn standing(&mut self, bundle: &Bundle, settings: &Settings) {
        let Some(installed) = bundle.in_store() else { return };
        let (standing, title) = (Standing::of(installed, settings), installed.manifest.title());
        let mend = format!(
            "run `hrx update` where it is pinned, then `hrx remove {:.12}`",
            installed.digest
        );
        if let Some(reason) = standing.withdrawn {
            self.advise(
                "bundle",
                Status::Note,
                format_args!("{title} was withdrawn by its publisher: {reason}"),
                mend,
            );
        } else if let Some(id) = standing.signer.filter(|_| standing.signer_revoked) {
            self.advise(
                "bundle",
                Status::Note,
                format_args!("{title} was signed by key {id}, which its publisher has revoked"),
                mend,
            );
        }
    }

    /// Checks every installed bundle but the `selected` one.
    fn others(&mut self, settings: &Settings, selected: Option<&Bundle>) {
        for (title, bundle) in verify::open_all(settings, selected.map(Bundle::path)) {
            match bundle {
                Ok(bundle) => {
                    self.add("bundle", Status::Ok, format_args!("{title} matches its manifest"));
                    self.standing(&bundle, settings);
                }
                Err(error) if self.0.iter().any(|known| known.message == error.message()) => {}
                Err(error) => self.advise(
                    "bundle",
                    Status::Problem,
                    format_args!("{title}: {}", error.message()),
                    error.hint(),
                ),
            }
        }
    }

    fn all(&mut self, settings: Settings, context: &Context) {
        let bundle = context
            .request(None)
            .and_then(|request| request.settings(settings.clone().always_hash()).open());
        self.cache(settings.cache_dir(), bundle.is_ok());
        self.trust(&settings);
        let bundle = bundle.map_err(|error| self.problem("bundle", error)).ok();
        if let Some(bundle) = &bundle {
            if bundle.in_store().is_some() {
                self.add(
                    "bundle",
                    Status::Ok,
                    format_args!(
                        "{} ({:.12}) matches its manifest",
                        bundle.manifest().title(),
                        bundle.digest()
                    ),
                );
            }
            inspect::unverified_notices(bundle)
                .for_each(|notice| self.add("bundle", Status::Note, notice));
            self.standing(bundle, &settings);
        }
        self.others(&settings, bundle.as_ref());
        let loadable = bundle.as_ref().filter(|bundle| self.host(bundle));
        let is_amd = bundle
            .as_ref()
            .and_then(|bundle| bundle.abi("device"))
            .is_some_and(|abi| abi.starts_with("amdf"));
        self.nodes(&nodes::KFD, is_amd);
        self.nodes(&nodes::RENDER, is_amd);
        self.nodes(&nodes::ACCEL, false);
        match loadable {
            Some(bundle) => self.drivers(bundle),
            None => {
                self.add("drivers", Status::Skipped, "not checked, because no bundle can be loaded")
            }
        }
    }
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let mut findings = Findings::default();
    match Settings::from_env() {
        Ok(settings) => findings.all(settings, context),
        Err(error) => findings.problem("settings", error),
    }
    let problems = findings.0.iter().filter(|finding| finding.status == Status::Problem).count();
    if args.json {
        terminal::json(&json!({ "format": 1, "problems": problems, "findings": findings.0 }));
    } else {
        for Finding { area, status, message, hint } in &findings.0 {
            let status = match status {
                Status::Ok => "ok",
                Status::Note => "note",
                Status::Skipped => "skipped",
                Status::Problem => "PROBLEM",
            };
            let text = match hint {
                Some(hint) => format!("{message}\nhint: {hint}"),
                None => message.clone(),
            };
            terminal::out(format_args!(
                "{status:<8} {area:<8} {}",
                text.replace('\n', &format!("\n{:18}", ""))
            ));
        }
    }
    Ok(if problems == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// A variable that is set, and that hides drivers from the Vulkan loader.
fn narrowing() -> Option<&'static str> {
    let names = [
        "VK_DRIVER_FILES",
        "VK_ICD_FILENAMES",
        "VK_LOADER_DRIVERS_SELECT",
        "VK_LOADER_DRIVERS_DISABLE",
    ];
    names.into_iter().find(|name| hrx_install::settings::variable(name).is_some())
}
