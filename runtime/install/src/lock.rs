//! Advisory locks between processes. Some cluster filesystems have none, and work goes on there.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::error::{Error, IoContext, Result};
use crate::event::Reporter;
use crate::files;

/// How often a holder writes to its lock file, to show that it has not been stopped.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A holder that shows no sign of life for this long is not waited for.
const SILENCE: Duration = Duration::from_secs(10);

/// The outcome of asking for an exclusive lock without waiting.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Attempt {
    Held,
    Busy,
    Unsupported,
}

pub(crate) fn try_exclusive(file: &File) -> Attempt {
    match file.try_lock() {
        Ok(()) => Attempt::Held,
        Err(TryLockError::WouldBlock) => Attempt::Busy,
        Err(TryLockError::Error(_)) => Attempt::Unsupported,
    }
}

/// Whether `path` still names the open `file`.
pub(crate) fn still_at(file: &File, path: &Path) -> bool {
    matches!((file.metadata(), fs::metadata(path)), (Ok(open), Ok(named)) if open.ino() == named.ino())
}

/// Takes a shared lock on `file`, which is at `path`, unless that takes more than two seconds:
/// anyone who can read a file can hold its lock for ever.
pub(crate) fn share(file: &File, path: &Path) {
    let start = Instant::now();
    while matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)) {
        if start.elapsed() > Duration::from_secs(2) {
            return log::debug!("going on without a lease on {}", path.display());
        }
        thread::sleep(Duration::from_millis(5));
    }
}

/// A lock file, which is removed when the lock is released.
pub struct LockFile {
    path: PathBuf,
    _file: File,
    heartbeat: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl LockFile {
    /// Takes the lock at `path`, and tells `reporter` what its holder is `doing` if that means
    /// waiting. It fails with [`Error::Locked`] once the holder stops showing signs of life.
    pub fn acquire(path: &Path, doing: &str, reporter: &Reporter) -> Result<Self> {
        Self::acquire_within(path, None, Duration::MAX, doing, reporter)
    }

    /// The same, but gives the file a `mode`, and waits for `limit` at most.
    pub(crate) fn acquire_within(
        path: &Path,
        mode: Option<u32>,
        limit: Duration,
        doing: &str,
        reporter: &Reporter,
    ) -> Result<Self> {
        let (start, mut next_notice) = (Instant::now(), Duration::from_secs(1));
        // Only a change of the file's time counts, since the holder's clock may differ from ours.
        let (mut last_beat, mut heard) = (None, start);
        loop {
            // NFS locks only files that are open for writing. Elsewhere, reading is enough.
            let writable = OpenOptions::new().write(true).create(true).truncate(false).open(path);
            let file = writable.or_else(|denied| File::open(path).map_err(|_| denied));
            let file = file.doing("lock", path)?;
            match try_exclusive(&file) {
                // The holder removed the file between our opening and locking it.
                Attempt::Held if !still_at(&file, path) => continue,
                Attempt::Held => log::debug!("locked {}", path.display()),
                Attempt::Unsupported => log::debug!("{} cannot be locked", path.display()),
                Attempt::Busy => {
                    let beat = file.metadata().and_then(|meta| meta.modified()).ok();
                    if beat != last_beat {
                        (last_beat, heard) = (beat, Instant::now());
                    }
                    let (waited, seconds) = (start.elapsed(), heard.elapsed().as_secs());
                    if waited > limit || seconds >= SILENCE.as_secs() {
                        return Err(Error::Locked { path: path.to_owned(), seconds });
                    } else if waited > next_notice {
                        reporter.note(format_args!(
                            "waiting for another process that is {doing} (it holds {})",
                            path.display()
                        ));
                        next_notice += Duration::from_secs(30);
                    }
                    let pause = waited / 8;
                    thread::sleep(pause.clamp(Duration::from_millis(2), HEARTBEAT / 5));
                    continue;
                }
            }
            if let Some(mode) = mode {
                files::set_mode(path, mode);
            }
            let heartbeat = start_heartbeat(&file)
                .inspect_err(|error| log::debug!("no heartbeat for {}: {error}", path.display()));
            return Ok(Self { path: path.to_owned(), _file: file, heartbeat: heartbeat.ok() });
        }
    }
}

fn start_heartbeat(file: &File) -> std::io::Result<(mpsc::Sender<()>, JoinHandle<()>)> {
    let (file, (stop, stopped)) = (file.try_clone()?, mpsc::channel());
    let beat = move || {
        while stopped.recv_timeout(HEARTBEAT) == Err(RecvTimeoutError::Timeout) {
            if let Err(error) = file.write_at(b"\n", 0) {
                return log::debug!("a lock's heartbeat has stopped: {error}");
            }
        }
    };
    Ok((stop, thread::Builder::new().name("hrx-lock".into()).spawn(beat)?))
}

impl Drop for LockFile {
    fn drop(&mut self) {
        files::discard(&self.path);
        if let Some((stop, thread)) = self.heartbeat.take() {
            drop(stop);
            drop(thread.join());
        }
    }
}
