//! The time and memory that compiling a kernel may take.

use std::path::Path;
use std::time::Duration;

use hrx::exec::{self, Stream};
use hrx_install::text::Size;
use hrx_tools::terminal;
use hrx_tools::watchdog::{self, Exceeded};
use rustix::process::{Resource, getrlimit};

#[derive(clap::Args)]
pub struct Limits {
    /// Stop if the compiler, or the driver's compiler, takes longer than this
    #[arg(long, value_name = "SECONDS", default_value = "60", env = "HRX_COMPILE_TIMEOUT", value_parser = super::run::seconds)]
    compile_timeout: Duration,
    /// Stop if either takes more memory than this [default: 2048, or a quarter of `ulimit -v`]
    #[arg(long, value_name = "MIB", env = "HRX_COMPILE_MEMORY")]
    compile_memory: Option<u32>,
}

impl Limits {
    /// Waits for a kernel on a device that compiles it only now, as lavapipe does. Nothing tells
    /// that from a long run, so the time limit gives a note and does not end the wait.
    pub fn first_run(&self, path: &Path, stream: &mut Stream) -> exec::Result<()> {
        let unhurried = Self { compile_timeout: Duration::MAX, ..*self };
        unhurried.apply("compiling", path, || {
            stream.set_timeout(Some(self.compile_timeout));
            let waited = stream.synchronize();
            stream.set_timeout(None);
            if !matches!(waited, Err(exec::Error::Timeout { .. })) {
                return waited;
            }
            terminal::note(format_args!(
                "The driver is still compiling or running {}; --timeout would end this wait.",
                path.display()
            ));
            stream.synchronize()
        })
    }

    /// Runs `work`, which is `doing` something to the kernel at `path`. If it passes a limit, the
    /// process says so and ends.
    pub fn apply<T>(&self, doing: &str, path: &Path, work: impl FnOnce() -> T) -> T {
        // A compiler whose allocation fails aborts, so it must be stopped well before that.
        let usual = (getrlimit(Resource::As).current.unwrap_or(u64::MAX) / 4).min(2048 << 20);
        let memory = self.compile_memory.map_or(usual, |mib| u64::from(mib) << 20);
        let report = |exceeded| {
            let (limit, flag) = match exceeded {
                Exceeded::Time(time) => (format!("{} s", time.as_secs_f64()), "--compile-timeout"),
                Exceeded::Memory(bytes) => {
                    (format!("{} of memory", Size(bytes)), "--compile-memory")
                }
            };
            terminal::error(format_args!(
                "{doing} {} took more than the limit of {limit}\nhint: look for macros, structures or unrolled loops that multiply one another; if the kernel is really that large, raise {flag}",
                path.display()
            ));
        };
        watchdog::limited(self.compile_timeout, memory, report, work)
    }
}
