//! A small project in a directory of its own, with a cache of its own.

use std::ffi::OsStr;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use hrx::Digest;
use hrx_test_support::{Ran, Run, build_cache, built, repository};
use serde_json::Value;

pub const RECIPE: &str = r#"schema = 1
name = "tiny"
version = "1.0.0"
image = "image.toml"
license = "MIT"
license-files = ["LICENSE"]

[host]
libraries = ["libc.so.6"]

[[source]]
name = "answer"
path = "answer"

[[source]]
name = "greeter"
path = "greeter"

[[component]]
name = "answer"
source = "answer"
patches = "patches"
steps = ['make -j "$JOBS"', 'install -D libanswer.so.1 "$OUT/lib/libanswer.so.1"']
outputs = ["lib/libanswer.so.1"]

[[component]]
name = "greeter"
source = "greeter"
steps = ['mkdir "$OUT/lib"; cc -O2 -shared -fPIC -Wl,-soname,libgreeter.so -o "$OUT/lib/libgreeter.so" greeter.c']
outputs = ["lib"]

[[library]]
path = "lib/libanswer.so.1"
role = "answer"
exports = ["answer"]
"#;

pub const SERIES: &str = r#"schema = 1

[[patch]]
file = "0001-answer.patch"
purpose = "Give the right answer."
need = "required"
upstream = "not-submitted"
"#;

pub const PATCH: &str = "--- a/answer.c
+++ b/answer.c
@@ -2,5 +2,5 @@
 const char *built = __DATE__ \" \" __TIME__ \" \" __TIMESTAMP__;
 int answer(void) {
-    return 41;
+    return 42;
 }
 int question(void);
";

pub const ANSWER_C: &str = "/* The clock must not show. */
const char *built = __DATE__ \" \" __TIME__ \" \" __TIMESTAMP__;
int answer(void) {
    return 41;
}
int question(void);
";

const MAKEFILE: &str = "libanswer.so.1: answer.o question.o\n\t$(CC) -shared -Wl,-soname,$@ -o $@ $^\nCFLAGS = -O2 -fPIC\n";

/// The name and the stored file of each of the toolchain's packages.
pub fn toolchain() -> Vec<(String, PathBuf)> {
    let store = env::var_os("HRX_INPUT_STORE")
        .map_or_else(|| build_cache().join("inputs-v1"), PathBuf::from);
    let lock: toml::Table =
        fs::read_to_string(repository().join("container/debian-12.lock")).unwrap().parse().unwrap();
    let text = |package: &toml::Value, key| package.get(key).unwrap().as_str().unwrap().to_owned();
    let packages = lock["package"].as_array().unwrap().iter();
    packages
        .map(|package| (text(package, "name"), store.join("sha256").join(text(package, "sha256"))))
        .collect()
}

pub struct Project {
    scratch: tempfile::TempDir,
}

impl Project {
    /// Two C libraries, one of them patched.
    pub fn new() -> Self {
        let project = Self::bare();
        fs::create_dir_all(project.path("cache/inputs-v1/sha256")).unwrap();
        symlink(build_cache().join("images-v1"), project.path("cache/images-v1")).unwrap();
        for (_, file) in toolchain() {
            symlink(&file, project.path("cache/inputs-v1/sha256").join(file.file_name().unwrap()))
                .unwrap();
        }
        project
    }

    /// The same with an empty cache.
    pub fn bare() -> Self {
        let project =
            Self { scratch: tempfile::Builder::new().prefix("hrx-test-").tempdir().unwrap() };
        let ours = |name| fs::read_to_string(repository().join(name)).unwrap();
        // With no mirror, snapshot service or apt source, nothing can fall through to a real server.
        let image = ours("container/debian-12.toml");
        project.write(
            "image.toml",
            image
                .lines()
                .filter(|line| !line.starts_with("mirror") && !line.starts_with("snapshot"))
                .collect::<Vec<_>>()
                .join("\n"),
        );
        project.write("image.lock", ours("container/debian-12.lock"));
        project.write("apt/sources.list", "");
        project.write("apt/apt.conf", format!("Dir::Etc \"{}\";\n", project.path("apt").display()));
        for directory in ["apt/apt.conf.d", "apt/sources.list.d", "apt/preferences.d"] {
            fs::create_dir(project.path(directory)).unwrap();
        }
        project.write("recipe.toml", RECIPE);
        project.write("LICENSE", "The project's licence.\n");
        project.write("patches/series.toml", SERIES);
        project.write("patches/0001-answer.patch", PATCH);
        project.write("answer/answer.c", ANSWER_C);
        project.write("answer/question.c", "int question(void) { return 6 * 9; }\n");
        project.write("answer/Makefile", MAKEFILE);
        project.write(
            "greeter/greeter.c",
            "#include <stdio.h>\nvoid greet(void) { puts(\"hello\"); }\n",
        );
        project
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.scratch.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(&name))
            .unwrap_or_else(|error| panic!("{:?}: {error}", name.as_ref()))
    }

    pub fn json(&self, name: impl AsRef<Path>) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    pub fn digest(&self, name: impl AsRef<Path>) -> Digest {
        Digest::of(fs::read(self.path(name)).unwrap())
    }

    /// Replaces the first `old` in a file.
    pub fn edit(&self, name: &str, old: &str, new: &str) {
        let text = self.read(name);
        assert!(text.contains(old), "{name} has no {old:?}");
        self.write(name, text.replacen(old, new, 1));
    }

    pub fn append(&self, name: &str, text: &str) {
        self.write(name, self.read(name) + "\n" + text);
    }

    /// Makes the recipe one component that runs `script` in the `greeter` source and ships all
    /// of `$OUT`. `rest` follows the component's keys.
    pub fn only_step(&self, script: &str, rest: &str) {
        let head = RECIPE.split("[[component]]").next().unwrap();
        let component = format!(
            "[[component]]\nname = \"only\"\nsource = \"greeter\"\nsteps = ['''{script}''']\noutputs = [\"*\"]\n"
        );
        self.write("recipe.toml", format!("{head}{component}{rest}\n"));
    }

    /// A program that runs in the project, with none of the user's settings.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.path(""))
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap());
        for (name, path) in
            [("HOME", "home"), ("HRX_BUILD_DIR", "cache"), ("APT_CONFIG", "apt/apt.conf")]
        {
            command.env(name, self.path(path));
        }
        command
    }

    /// `hrx-bundle` with these words as its arguments.
    pub fn command(&self, words: &str) -> Command {
        let mut command = self.program(built("hrx-bundle"));
        command.args(words.split_whitespace());
        command
    }

    pub fn run(&self, words: &str) -> Ran {
        self.command(words).run()
    }

    /// Runs a script that must succeed, and returns its output.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.program("sh").args(["-euc", script]).run().ok()
    }

    pub fn build(&self) -> Ran {
        self.run("build recipe.toml --out stage --json")
    }

    /// Builds, and returns the names of the components that were compiled.
    #[track_caller]
    pub fn compiled(&self) -> Vec<String> {
        serde_json::from_value(self.build().exits(0).json()["compiled"].take()).unwrap()
    }

    /// Builds and packs into `out`, and returns the manifest's path.
    #[track_caller]
    pub fn release(&self, out: &str) -> String {
        self.build().ok();
        self.run(&format!("pack stage --out {out}")).ok()
    }
}

/// Assertions on a command that has ended.
pub trait Ended {
    /// Exit 0. Returns standard output.
    fn ok(self) -> String;
    /// Exit 1, with each of `phrases` and a hint on standard error.
    fn fails(self, phrases: &[&str]) -> Self;
}

impl Ended for Ran {
    #[track_caller]
    fn ok(self) -> String {
        self.exits(0).stdout.trim_end().to_owned()
    }

    #[track_caller]
    fn fails(self, phrases: &[&str]) -> Self {
        has(&self.stderr, phrases);
        self.exits(1).says(&["\nhint: "])
    }
}

#[track_caller]
pub fn has(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in:\n{text}");
    }
}
