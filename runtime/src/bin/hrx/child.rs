//! Runs native code in a child process, so that a library that crashes or hangs can be named.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use hrx::Bundle;
use hrx_install::bundle::BundleExt;
use hrx_install::error::IoContext;
use hrx_install::manifest::LibraryEntry;
use hrx_install::text;
use hrx_tools::terminal::{self, Outcome};
use serde::{Deserialize, Serialize};

use crate::Context;

/// The hidden command that the child runs.
pub const COMMAND: &str = "__load";
/// Starts each line of the child's own, since libraries write to standard output too.
const MARK: &str = "hrx-child:";
const STEP_LIMIT: Duration = Duration::from_secs(60);

#[derive(clap::Args)]
pub struct Args {
    #[arg(long)]
    devices: bool,
    /// How many libraries an earlier child has tried.
    #[arg(long, default_value_t = 0)]
    skip: usize,
}

#[derive(Serialize, Deserialize)]
enum Message {
    Loading(String),
    Loaded(String),
    Device(String),
    Failed(Failure),
    Done,
}

/// Why a library did not load, or no device could be listed.
#[derive(Debug, Serialize, Deserialize, thiserror::Error)]
#[error("{message}\nhint: {hint}")]
pub struct Failure {
    pub message: String,
    pub hint: String,
}

impl From<hrx::Error> for Failure {
    fn from(error: hrx::Error) -> Self {
        Self { message: error.message(), hint: error.hint() }
    }
}

impl From<hrx::exec::Error> for Failure {
    fn from(error: hrx::exec::Error) -> Self {
        Self { message: error.message(), hint: error.hint() }
    }
}

/// What loaded, and what did not.
#[derive(Default)]
pub struct Trial {
    pub loaded: Vec<PathBuf>,
    pub devices: Vec<String>,
    pub failures: Vec<Failure>,
    /// How many libraries have been tried.
    tried: usize,
}

/// The libraries that loading `bundle` loads.
pub fn loadable(bundle: &Bundle) -> impl Iterator<Item = &LibraryEntry> {
    bundle.libraries().iter().filter(|library| library.is_loaded_with_bundle())
}

/// Loads every library of `bundle` in order and then, if asked and all is well, lists its devices.
pub fn try_bundle(bundle: &Bundle, devices: bool) -> Trial {
    let mut trial = Trial::default();
    // After a library has ended one child, another goes on with the next library.
    loop {
        let before = trial.tried;
        let Err(failure) = watch(bundle, devices && trial.failures.is_empty(), &mut trial) else {
            return trial;
        };
        trial.failures.push(failure);
        if trial.tried == before || trial.tried == loadable(bundle).count() {
            return trial;
        }
    }
}

fn watch(bundle: &Bundle, devices: bool, trial: &mut Trial) -> Result<(), Failure> {
    let died = |step: &str, how: String| {
        Failure {
        message: format!("{step} {how}"),
        hint: "check that no library in LD_PRELOAD or LD_LIBRARY_PATH is at fault; if none is, tell the bundle's publisher".into(),
    }
    };
    let program = std::env::current_exe().doing("find", "/proc/self/exe".as_ref())?;
    let mut command = Command::new(&program);
    command
        .args([COMMAND, "--quiet", "--skip", &trial.tried.to_string()])
        .args(log::log_enabled!(log::Level::Debug).then_some("--verbose"))
        .args(devices.then_some("--devices"))
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    // A bundle that the environment has changed is selected by the same environment.
    if bundle.in_store().is_some() && bundle.is_verified() {
        command.arg(format!("--bundle={}", bundle.digest())).env_remove("HRX_BUNDLE_KEY");
    }
    let mut child = command.spawn().doing("start", &program)?;
    let (sender, messages) = mpsc::channel();
    let lines =
        child.stdout.take().into_iter().flat_map(|output| BufReader::new(output).split(b'\n'));
    std::thread::spawn(move || {
        let parse = |line: Vec<u8>| {
            serde_json::from_str(String::from_utf8_lossy(&line).split_once(MARK)?.1).ok()
        };
        lines
            .map_while(Result::ok)
            .filter_map(parse)
            .try_for_each(|message: Message| sender.send(message))
    });
    let mut step = "opening the bundle".to_owned();
    let outcome = loop {
        match messages.recv_timeout(STEP_LIMIT) {
            Ok(Message::Loading(path)) => {
                step = format!("loading {}", text::shell_word(path));
                trial.tried += 1;
            }
            Ok(Message::Loaded(path)) => {
                trial.loaded.push(path.into());
                step = "listing the devices".into();
            }
            Ok(Message::Device(device)) => trial.devices.push(device),
            // Every library that needs a failed one fails with the same words.
            Ok(Message::Failed(failure))
                if trial.failures.iter().any(|known| known.message == failure.message) => {}
            Ok(Message::Failed(failure)) => trial.failures.push(failure),
            Ok(Message::Done) => break Ok(()),
            Err(RecvTimeoutError::Timeout) => {
                break Err(died(&step, format!("did not end within {} s", STEP_LIMIT.as_secs())));
            }
            Err(RecvTimeoutError::Disconnected) => {
                let status = child.wait().doing("wait for", &program)?;
                break Err(died(&step, format!("ended the process ({status})")));
            }
        }
    };
    child.kill().and_then(|()| child.wait()).doing("end", &program)?;
    outcome
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let say = |message| terminal::out(format_args!("{MARK}{}", serde_json::json!(message)));
    let work = || -> Result<(), Failure> {
        let (bundle, mut is_whole) = (context.request(None)?.open()?, true);
        for library in loadable(&bundle).skip(args.skip) {
            say(Message::Loading(bundle.path().join(&library.path).display().to_string()));
            say(match bundle.library(&library.path) {
                Ok(loaded) => Message::Loaded(loaded.path().display().to_string()),
                Err(error) => {
                    is_whole = false;
                    Message::Failed(error.into())
                }
            });
        }
        if args.devices && is_whole {
            crate::kernels::device_summaries(&bundle)?
                .into_iter()
                .map(Message::Device)
                .for_each(say);
        }
        Ok(())
    };
    if let Err(failure) = work() {
        say(Message::Failed(failure));
    }
    say(Message::Done);
    Ok(ExitCode::SUCCESS)
}
