//! Wall-clock times of commands that take turns.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use hrx_test_support::Run;

pub struct Arm {
    command: Command,
    /// A directory that is removed, and the disk left to settle, before each run.
    clears: Option<PathBuf>,
}

impl Arm {
    pub fn new(command: Command) -> Self {
        Self { command, clears: None }
    }

    pub fn clearing(self, dir: PathBuf) -> Self {
        Self { clears: Some(dir), ..self }
    }

    /// One run, in milliseconds.
    pub fn time(&mut self) -> f64 {
        if let Some(dir) = &self.clears {
            _ = std::fs::remove_dir_all(dir);
            Command::new("sync").arg("--file-system").args(dir.parent()).ok();
        }
        let start = Instant::now();
        self.command.ok();
        start.elapsed().as_secs_f64() * 1e3
    }
}

/// Each arm's median in milliseconds, after one round that does not count.
pub fn alternate<const N: usize>(rounds: usize, mut arms: [Arm; N]) -> [f64; N] {
    let times: Vec<[f64; N]> = (0..=rounds).map(|_| arms.each_mut().map(Arm::time)).collect();
    std::array::from_fn(|arm| {
        let mut times: Vec<f64> = times[1..].iter().map(|round| round[arm]).collect();
        times.sort_by(f64::total_cmp);
        times[rounds / 2]
    })
}
