//! Stages to measure, and the commands that measure them.

use std::fs;
use std::path::Path;
use std::process::Command;

use hrx_exec::api::capability::FILE as TABLE;
use hrx_test_support::{Ran, Run, World, portable_stage, repository};
use serde_json::Value;

/// The shim's rules.
pub const FASTER: &str = r#"{"< 30000", "<     1"},"#;
pub const WRONG: &str = r#"{"+ y[i]", "- y[i]"},"#;

pub fn data(name: &str) -> String {
    fs::read_to_string(repository().join("tests/qualify/data").join(name)).unwrap()
}

pub trait Lab {
    /// `hrx-bundle` with the words of `line`.
    fn bundle(&self, line: &str) -> Command;
    /// `hrx` with the words of `line`, using the stage `stage`.
    fn on(&self, stage: &str, line: &str) -> Command;
    /// Copies the portable stage.
    fn portable(&self, name: &str);
    /// The same with the shim as its compiler, the slow kernel as its corpus, and no table.
    fn shimmed(&self, name: &str, rules: &str);
    fn read(&self, name: impl AsRef<Path>) -> String;
    fn json(&self, name: impl AsRef<Path>) -> Value;
    fn edit(&self, name: &str, old: &str, new: &str);
    fn append(&self, name: &str, text: &str);
}

impl Lab for World {
    fn bundle(&self, line: &str) -> Command {
        self.bundler(&Vec::from_iter(line.split_whitespace()))
    }

    fn on(&self, stage: &str, line: &str) -> Command {
        let mut command = self.hrx(&Vec::from_iter(line.split_whitespace()));
        command.env("HRX_RUNTIME_DIR", self.path(stage));
        command
    }

    fn portable(&self, name: &str) {
        self.command("cp").arg("-r").arg(portable_stage().join(".")).arg(name).ok();
    }

    fn shimmed(&self, name: &str, rules: &str) {
        self.portable(name);
        self.write("rules.h", rules);
        let real = format!("{name}/lib/libglslang.so.15");
        self.library(
            &format!("{name}/lib/libshim.so"),
            &data("shim.c"),
            &["-Wl,--no-as-needed", &real],
        );
        self.edit(
            &format!("{name}/share/hrx/stage.json"),
            "lib/libglslang.so.15",
            "lib/libshim.so",
        );
        fs::remove_file(self.path(name).join(TABLE)).unwrap();
        for file in ["corpus.toml", "slow.comp"] {
            self.write(format!("{name}/share/corpus/{file}"), data(file));
        }
    }

    fn read(&self, name: impl AsRef<Path>) -> String {
        let path = self.path(name);
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"))
    }

    fn json(&self, name: impl AsRef<Path>) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    fn edit(&self, name: &str, old: &str, new: &str) {
        assert!(self.read(name).contains(old), "{name} has no {old:?}");
        self.write(name, self.read(name).replacen(old, new, 1));
    }

    fn append(&self, name: &str, text: &str) {
        self.write(name, [&self.read(name), text].join("\n"));
    }
}

/// Runs a command that times. On a busy machine the control voids a run now and then, and the
/// answer to that is to run it again.
pub fn unless_void(command: &mut Command) -> Ran {
    let mut runs = std::iter::repeat_with(|| command.run()).take(6);
    runs.find(|ran| !ran.mentions("The run is void")).expect("six runs in a row were void")
}
