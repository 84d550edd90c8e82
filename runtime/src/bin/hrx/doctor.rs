//! `hrx doctor`. It installs nothing and opens no socket.

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use hrx::internal::terminal::{self, Outcome};
use hrx::internal::text::{Size, shell_word};
use hrx::internal::{TrustStore, check_host, find_host_library, is_noexec};
use hrx::{Bundle, Settings};
use rustix::fs::Access;
use serde::Serialize;
use serde_json::json;

use crate::nodes::{self, State};
use crate::{Context, child, inspect};

/// Below this much free space, the next install is likely to fail.
const LOW_SPACE: u64 = 256 << 20;

/// Check the cache, trust, bundle, host libraries, device nodes and drivers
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
    /// Adds `text`, which may end with a hint as errors do.
    fn add(&mut self, area: &'static str, status: Status, text: impl Display) {
        let text = text.to_string();
        let (message, hint) = text
            .rsplit_once("\nhint: ")
            .map_or((text.as_str(), None), |(message, hint)| (message, Some(hint)));
        self.0.push(Finding {
            area,
            status,
            message: message.to_owned(),
            hint: hint.map(str::to_owned),
        });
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
        if !existing.is_dir()
            || rustix::fs::access(existing, Access::WRITE_OK | Access::EXEC_OK).is_err()
        {
            self.add("cache", grave, format_args!("{shown} cannot be written\nhint: to install more, {elsewhere} that you can write"));
        } else if is_noexec(existing) {
            self.add(
                "cache",
                grave,
                format_args!("{shown} is mounted noexec\nhint: {elsewhere} where programs may run"),
            );
        } else if let Some(free) = free.filter(|free| *free < LOW_SPACE) {
            self.add(
                "cache",
                Status::Note,
                format_args!("{shown} has only {} free\nhint: run `hrx gc`", Size(free)),
            );
        } else {
            self.add("cache", Status::Ok, format_args!("{shown} can be written"));
        }
    }

    fn trust(&mut self, settings: &Settings) {
        let store = TrustStore::new(settings);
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
            Err(error) => self.add("trust", Status::Problem, error),
        }
    }

    /// Says whether the host has all that `bundle` needs.
    fn host(&mut self, bundle: &Bundle) -> bool {
        let before = self.0.len();
        if let Err(error) = check_host(bundle.manifest()) {
            self.add("host", Status::Problem, error);
        }
        let sonames = &bundle.manifest().host.sonames;
        for (soname, reason) in
            sonames.iter().filter_map(|soname| Some((soname, find_host_library(soname).err()?)))
        {
            let word = shell_word(soname);
            let mend = format!(
                "install the package that `apt-file search {word}` or `dnf provides {word}` names"
            );
            self.add(
                "host",
                Status::Problem,
                format_args!("the host library {soname} cannot be loaded: {reason}\nhint: {mend}"),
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
                    self.add("nodes", grave, format_args!("{node} is absent\nhint: {mend}"))
                }
                State::Absent { .. } => self.add("nodes", grave, format_args!("{node} is absent")),
                State::Refused { why, mend } => self.add(
                    "nodes",
                    grave,
                    format_args!("{node} is present, but {why}\nhint: {mend}"),
                ),
            }
        }
    }

    fn drivers(&mut self, bundle: &Bundle) {
        if bundle.in_store().is_none() && bundle.libraries().is_empty() {
            return self.add("load", Status::Problem, "HRX_RUNTIME_DIR holds no library that hrx knows\nhint: name a stage of `hrx-bundle build`, or run `unset HRX_RUNTIME_DIR`");
        }
        let has_devices = bundle.abi("device").is_some();
        let trial = child::try_bundle(bundle, has_devices);
        if trial.loaded.len() < bundle.libraries().len() {
            trial
                .failure
                .into_iter()
                .for_each(|failure| self.add("load", Status::Problem, failure));
            return self.add(
                "drivers",
                Status::Skipped,
                "not checked, because the libraries do not load",
            );
        }
        self.add("load", Status::Ok, format_args!("every library loads ({})", trial.loaded.len()));
        trial.devices.iter().for_each(|device| self.add("drivers", Status::Ok, device));
        match trial.failure {
            Some(failure) => self.add("drivers", Status::Problem, failure),
            None if !has_devices => self.add("drivers", Status::Skipped, "not checked, because the bundle has no device library"),
            None if trial.devices.is_empty() => self.add(
                "drivers",
                Status::Problem,
                "no driver offers a device\nhint: install the GPU's driver; for Vulkan on the CPU, run `sudo apt-get install mesa-vulkan-drivers`",
            ),
            None => {}
        }
    }

    fn all(&mut self, settings: Settings, context: &Context) {
        let bundle = context
            .request(None)
            .and_then(|request| request.settings(settings.clone().always_hash()).open());
        self.cache(settings.cache_dir(), bundle.is_ok());
        self.trust(&settings);
        let bundle = bundle.map_err(|error| self.add("bundle", Status::Problem, error)).ok();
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
        }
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
        Err(error) => findings.add("settings", Status::Problem, error),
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
            let text =
                hint.iter().fold(message.clone(), |text, hint| format!("{text}\nhint: {hint}"));
            terminal::out(format_args!(
                "{status:<8} {area:<8} {}",
                text.replace('\n', &format!("\n{:18}", ""))
            ));
        }
    }
    Ok(if problems == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
