//! Runs native code in a child process, so that a library that crashes or hangs can be named.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;

use hrx::Bundle;
use hrx::internal::terminal::{self, Outcome};
use hrx::internal::{IoContext, text};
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
}

#[derive(Serialize, Deserialize)]
enum Message {
    Loading(String),
    Loaded(String),
    Device(String),
    Failed(String),
    Done,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Runtime(#[from] hrx::Error),
    /// The child's own error, which ends with its hint.
    #[error("{0}")]
    Reported(String),
    #[error(
        "{step} {how}\nhint: run `hrx doctor`; if the host is in order, tell the bundle's publisher"
    )]
    Died { step: String, how: String },
}

/// What the child got through, and why it went no further.
#[derive(Default)]
pub struct Trial {
    pub loaded: Vec<PathBuf>,
    pub devices: Vec<String>,
    pub failure: Option<Failure>,
}

/// Loads every library of `bundle` in order and then, if asked, lists its devices.
pub fn try_bundle(bundle: &Bundle, devices: bool) -> Trial {
    let mut trial = Trial::default();
    trial.failure = watch(bundle, devices, &mut trial).err();
    trial
}

fn watch(bundle: &Bundle, devices: bool, trial: &mut Trial) -> Result<(), Failure> {
    let program = std::env::current_exe().doing("find", "/proc/self/exe".as_ref())?;
    let mut command = Command::new(&program);
    command
        .args([COMMAND, "--quiet"])
        .args(devices.then_some("--devices"))
        .stdin(Stdio::null())
        .stdout(Stdio::piped());
    if bundle.in_store().is_some() {
        command.arg(format!("--bundle={}", bundle.digest()));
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
            Ok(Message::Loading(path)) => step = format!("loading {}", text::shell_word(path)),
            Ok(Message::Loaded(path)) => {
                trial.loaded.push(path.into());
                step = "listing the devices".into();
            }
            Ok(Message::Device(device)) => trial.devices.push(device),
            Ok(Message::Failed(message)) => break Err(Failure::Reported(message)),
            Ok(Message::Done) => break Ok(()),
            Err(RecvTimeoutError::Timeout) => {
                break Err(Failure::Died {
                    step,
                    how: format!("did not end within {} s", STEP_LIMIT.as_secs()),
                });
            }
            Err(RecvTimeoutError::Disconnected) => {
                let status = child.wait().doing("wait for", &program)?;
                break Err(Failure::Died { step, how: format!("ended the process ({status})") });
            }
        }
    };
    _ = child.kill();
    _ = child.wait();
    outcome
}

pub fn run(args: Args, context: &Context) -> Outcome {
    let say = |message| terminal::out(format_args!("{MARK}{}", serde_json::json!(message)));
    let work = || -> Result<(), Box<dyn std::error::Error>> {
        let bundle = context.request(None)?.open()?;
        for library in bundle.libraries() {
            let path = bundle.path().join(&library.path).display().to_string();
            say(Message::Loading(path.clone()));
            bundle.library(&library.path)?;
            say(Message::Loaded(path));
        }
        if args.devices {
            crate::exec::device_summaries(&bundle)?.into_iter().map(Message::Device).for_each(say);
        }
        Ok(())
    };
    say(work().map_or_else(|error| Message::Failed(error.to_string()), |()| Message::Done));
    Ok(ExitCode::SUCCESS)
}
