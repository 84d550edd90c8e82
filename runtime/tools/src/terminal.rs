//! Output for the two commands: results on stdout, all else on stderr, and no control codes.

use std::error::Error;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use hrx_install::Event;
use hrx_install::event::Reporter;
use hrx_install::sync::lock;
use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use serde::Serialize;

/// How a command ended.
pub type Outcome = Result<ExitCode, Box<dyn Error>>;

/// The exit status when nothing could be measured or checked.
pub const NOTHING_CHECKED: u8 = 3;

static QUIET: AtomicBool = AtomicBool::new(false);
static OUTPUT_FAILURE: Mutex<Option<io::Error>> = Mutex::new(None);
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Silences notes and progress. Results, warnings and errors still show.
pub fn set_quiet(quiet: bool) {
    QUIET.store(quiet, Ordering::Relaxed);
}

/// `text` with each character that could steer a terminal written out as an escape.
pub fn plain(text: impl Display) -> String {
    let mut plain = String::new();
    for c in text.to_string().replace("\r\n", "\n").chars() {
        let reorders = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        if reorders || (c.is_control() && c != '\n' && c != '\t') {
            plain.extend(c.escape_default());
        } else {
            plain.push(c);
        }
    }
    plain
}

/// Prints a line of the result.
pub fn out(line: impl Display) {
    write_out(plain(line));
}

/// Prints the result as JSON.
pub fn json(value: &impl Serialize) {
    match serde_json::to_string_pretty(value) {
        // JSON escapes the C0 controls itself, and leaves the rest.
        Ok(text) => write_out(text.chars().fold(String::new(), |mut safe, c| {
            match c {
                '\u{7f}'..='\u{9f}' => safe.push_str(&format!("\\u{:04x}", u32::from(c))),
                _ => safe.push(c),
            }
            safe
        })),
        Err(error) => fail_output(error.into()),
    }
}

/// Prints a path as the result. A program that reads it gets its very bytes.
pub fn path(path: &Path) {
    match io::stdout().is_terminal() {
        true => out(path.display()),
        false => write_out(path.as_os_str().as_encoded_bytes()),
    }
}

fn write_out(line: impl AsRef<[u8]>) {
    match io::stdout().write_all(&[line.as_ref(), b"\n"].concat()) {
        // A reader that has gone, such as `head`, has all that it wanted.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => fail_output(error),
        _ => {}
    }
}

fn fail_output(error: io::Error) {
    *lock(&OUTPUT_FAILURE) = Some(error);
}

fn tell(label: &str, colour: u8, text: impl Display) {
    let coloured = io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    let label = if coloured && !label.is_empty() {
        format!("\x1b[1;{colour}m{label}\x1b[0m")
    } else {
        label.to_owned()
    };
    let line = format!("{label}{}\n", plain(text));
    BARS.suspend(|| _ = io::stderr().write_all(line.as_bytes()));
}

/// Says what is going on, unless `--quiet` was given.
pub fn note(text: impl Display) {
    if !QUIET.load(Ordering::Relaxed) {
        tell("", 0, text);
    }
}

/// Prints a line of the log.
pub(crate) fn debug(text: impl Display) {
    tell("debug: ", 34, text);
}

/// Says that something is wrong, though the command goes on.
pub fn warn(text: impl Display) {
    tell("warning: ", 33, text);
}

/// Says why the command, or a part of it, failed.
pub fn error(text: impl Display) {
    tell("error: ", 31, text);
}

fn progress(message: impl Display, length: Option<u64>, template: &str) -> ProgressBar {
    if QUIET.load(Ordering::Relaxed) || !io::stderr().is_terminal() {
        return ProgressBar::hidden();
    }
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = BARS.add(length.map_or_else(ProgressBar::no_length, ProgressBar::new));
    let bar = bar
        .with_style(style.progress_chars("=> ").tick_chars("-\\|/ "))
        .with_message(plain(message))
        .with_finish(ProgressFinish::AndClear);
    bar.enable_steady_tick(Duration::from_millis(120));
    bar
}

/// A bar that counts `bytes`. It shows only on a terminal, and goes when it is dropped.
pub fn bar(message: impl Display, bytes: u64) -> ProgressBar {
    progress(message, Some(bytes), "{msg} [{bar:30}] {bytes}/{total_bytes} {bytes_per_sec}")
}

/// A sign of life for work of unknown length. It shows only on a terminal.
pub fn spinner(message: impl Display) -> ProgressBar {
    progress(message, None, "{spinner} {elapsed} {wide_msg}")
}

/// Shows the library's events.
pub fn listener() -> impl Fn(Event<'_>) + Send + Sync + 'static {
    let shown: Mutex<Option<ProgressBar>> = Mutex::new(None);
    move |event| {
        let mut shown = lock(&shown);
        match event {
            Event::Started { name, bytes: 0, .. } => *shown = Some(spinner(name)),
            Event::Started { name, bytes, .. } => *shown = Some(bar(name, bytes)),
            Event::Advanced(bytes) => shown.iter().for_each(|bar| bar.inc(bytes)),
            Event::Finished => *shown = None,
            Event::Note(text) => note(text),
            Event::Warning(text) => warn(text),
            _ => {}
        }
    }
}

/// Shows the remarks of the library's inner parts.
pub fn reporter() -> Reporter {
    Reporter(std::sync::Arc::new(listener()))
}

/// Prints a failure, and gives the exit status.
pub fn finish(outcome: Outcome) -> ExitCode {
    let unwritten = lock(&OUTPUT_FAILURE).take();
    match (outcome, unwritten) {
        (Ok(status), None) => return status,
        (Err(failure), _) => error(failure),
        (_, Some(cause)) => error(format_args!(
            "cannot write to standard output: {cause}\nhint: check where it is redirected to"
        )),
    }
    ExitCode::FAILURE
}
