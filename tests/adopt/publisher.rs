//! A publisher's machine, whose only Debian mirror is a server on loopback.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use hrx_test_support::server::Server;
use hrx_test_support::{Run, World, build_cache, built};

use crate::cargo::read;

const MAKEFILE: &str = "libanswer.so.1: answer.c
\t$(CC) $(CFLAGS) -shared -fPIC -Wl,-soname,$@ -o $@ $<
install:
\tinstall -D libanswer.so.1 $(DESTDIR)$(PREFIX)/lib/libanswer.so.1
";

pub struct Publisher {
    pub world: World,
    pub mirror: Server,
    store: PathBuf,
}

impl Publisher {
    pub fn new() -> Self {
        let store =
            env::var_os("HRX_INPUT_STORE").map_or(build_cache().join("inputs-v1"), PathBuf::from);
        let world = World::new();
        fs::create_dir(world.path("build-cache")).unwrap();
        symlink(build_cache().join("images-v1"), world.path("build-cache/images-v1")).unwrap();

        let lock: toml::Table = read("tests/adopt/libraries.lock").parse().unwrap();
        let files: Vec<_> = (lock["source"].as_table().unwrap().values())
            .map(|source| {
                let text = |key: &str| source[key].as_str().unwrap();
                let bytes = fs::read(store.join("sha256").join(text("sha256")))
                    .expect("run `hrx-bundle fetch tests/adopt/libraries.toml`");
                (format!("/{}", text("pool")), bytes)
            })
            .collect();
        let mirror = Server::start(&world, move |request, _, reply| {
            if let Some((_, bytes)) = files.iter().find(|(path, _)| *path == request.target) {
                reply.set(200, "Content-Type: application/octet-stream", bytes);
            }
        });
        Self { world, mirror, store }
    }

    /// `program`, with both commands on its path.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.world.command(program);
        let ours = built("hrx").parent().unwrap().display().to_string();
        command.env("PATH", format!("{ours}:{}", env::var("PATH").unwrap()));
        command.env("HRX_BUILD_DIR", self.world.path("build-cache"));
        command.env("HRX_INPUT_STORE", &self.store).env("HRX_APT_MIRROR", &self.mirror.base);
        command
    }

    /// A script that stops at its first failure.
    pub fn sh(&self, script: &str) -> Command {
        let mut command = self.command("bash");
        command.args(["-euc", script]);
        command
    }

    /// Writes the Make project `answer`.
    pub fn write_project(&self) {
        self.world.write("answer/Makefile", MAKEFILE);
        self.world.write("answer/answer.c", "int answer(void) { return 41; }\n");
        self.world.write("answer/LICENSE", "The project's licence.\n");
    }

    /// Builds, packs, signs and installs the recipe that `init` made in `project`.
    pub fn release(&self, project: &str) -> hrx::Bundle {
        let stage = format!("hrx-bundle build {project}/bundle/recipe.toml --out stage");
        self.world.install(&self.world.publish(self.sh(&stage).ok().path(), &[]))
    }
}
