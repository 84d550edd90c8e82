//! Probes the stage's compiler in a clean container, so that the table in the bundle doesn't depend
//! on which machine built it, or on whether that machine could load the compiler.
//!
//! `hrx-bundle` copies itself in, and runs on the image's system libraries. If those are too old
//! for it, it brings its own.

use std::fs;
use std::path::Path;

use hrx_exec::api::capability::FILE;
use hrx_install::error::IoContext;
use hrx_tools::terminal;

use super::load::{host, needs_of};
use super::log::Log;
use super::{BuildError, Builder};
use crate::disk::cache::{self, Bucket};
use crate::disk::files;
use crate::disk::tree::{Node, Tree};
use crate::inputs::image;
use crate::probe::{self, Probes, worker};
use crate::sandbox::{Job, Sandbox, WORK};

/// How the sonames of the system libraries that `hrx-bundle` itself uses begin.
const SYSTEM: [&str; 4] = ["ld-linux", "libc.so", "libm.so", "libgcc_s.so"];

impl Builder<'_> {
    /// Adds the capability table to `stage`, whose files are `contents`, if it has probes.
    pub(super) fn probe(&self, contents: &Tree, stage: &Path) -> crate::Result<()> {
        let Some(probes) = Probes::read(stage)? else { return Ok(()) };
        if contents.get(FILE).is_some() {
            return Err(BuildError::Collision { path: FILE.into() }.into());
        }
        let program = probe::own_program()?;
        let built = fs::metadata(&program).and_then(|it| it.modified()).doing("read", &program)?;
        let key = cache::key(&(image::key(self.locked), contents, built));
        let cached = self.cache.path(Bucket::Loaded, &format!("{key}.table"));
        let known = fs::read(&cached).ok().filter(|_| !self.options.fresh);
        let table = match known.and_then(|bytes| serde_json::from_slice(&bytes).ok()) {
            Some(table) => table,
            None => {
                ::log::debug!("{} holds no table to reuse", cached.display());
                let _spinner = terminal::spinner("Probing the compiler");
                let table = self.measure(contents, stage, &probes, &program)?;
                files::write(&cached, &probe::to_bytes(&table))?;
                table
            }
        };
        probe::faults(stage, &table)?.iter().for_each(terminal::warn);
        let file = (FILE.to_owned(), Node::bytes(&probe::to_bytes(&table), false));
        Ok(Tree::from_iter([file]).write(stage, None)?)
    }

    fn measure(
        &self,
        contents: &Tree,
        stage: &Path,
        probes: &Probes,
        program: &Path,
    ) -> crate::Result<hrx_exec::api::capability::Table> {
        let (project, image) = (&self.locked.project, image::root(self.locked, self.cache)?);
        let loader = project.image.architecture.loader();
        let stated = project.recipe.host.libraries.iter().map(ToString::to_string);
        let wanted = stated.chain(needs_of(program)?).chain([loader.into()]).collect();
        let (mut tree, _) = host(&image, project.image.architecture, wanted)?;
        tree.extend(contents.under("bundle"));
        tree.insert("host/hrx-bundle", Node::read(program)?);
        let (root, work) = (self.scratch.join("probe"), self.scratch.join("probe-work"));
        tree.write(&root, None)?;

        let sandbox = Sandbox::new(&self.engine, &root, &work)?;
        let mut log = Log::create(&self.scratch.join("probe.log"))?;
        let mut run = |words: &[&str]| -> crate::Result<_> {
            let start = [&format!("/host/{loader}"), "--library-path", "/host", "/host/hrx-bundle"];
            let command = start.iter().chain(words).map(ToString::to_string).collect();
            log.begin("probe")?;
            let code = sandbox.run(&Job::program(command, Vec::new()), Some(&log.file), || {})?;
            let output = || format!("exit code {code}\n{}", log.excerpt().text);
            Ok(if code == 0 { Ok(()) } else { Err(output()) })
        };
        if run(&["--version"])?.is_err() {
            let own = own_libraries()?;
            own.iter().try_for_each(|(path, _)| files::remove(&root.join(path)))?;
            own.write(&root, None)?;
        }
        let journal = format!("{WORK}/journal");
        probe::table(stage, probes, &work.join("journal"), || {
            run(&[worker::COMMAND, "/bundle", &journal])
        })
    }
}

/// The system libraries that this process has loaded, under `host/`.
fn own_libraries() -> crate::Result<Tree> {
    let list = Path::new("/proc/self/maps");
    let maps = fs::read_to_string(list).doing("read", list)?;
    let mut paths: Vec<_> =
        maps.lines().filter_map(|line| Some(&line[line.find('/')?..])).collect();
    paths.dedup();
    let mut tree = Tree::default();
    for path in paths.into_iter().map(Path::new) {
        let Ok(file) = fs::File::open(path) else { continue };
        let soname = crate::stage::elf::Elf::read(file).ok().and_then(|it| it.soname);
        if let Some(soname) = soname.filter(|name| SYSTEM.iter().any(|it| name.starts_with(it))) {
            tree.insert(format!("host/{soname}"), Node::read(path)?);
        }
    }
    Ok(tree)
}
