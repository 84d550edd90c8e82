//! Builds one component in the sandbox, or finds it in the cache.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Instant;

use hrx_install::Digest;
use hrx_install::error::IoContext;
use hrx_tools::terminal;

use super::error::{BuildError, FailedStep};
use super::log::Log;
use super::{Builder, patch};
use crate::disk::cache::{self, Bucket};
use crate::disk::tree::{Node, Tree};
use crate::disk::{archive, files};
use crate::inputs::{image, sources};
use crate::recipe::Local;
use crate::recipe::format::{Address, Component, Patch, Source};
use crate::recipe::text::Name;
use crate::sandbox::{Job, Sandbox, WORK};

/// One component's build.
pub struct Task<'a> {
    pub builder: &'a Builder<'a>,
    pub component: &'a Component,
    /// What each earlier component installed.
    pub earlier: &'a BTreeMap<Name, Tree>,
}

impl Task<'_> {
    /// Everything that the steps install, and whether they had to run.
    pub fn installed(&self) -> crate::Result<(Tree, bool)> {
        let (Builder { cache, options, .. }, name) = (self.builder, &self.component.name);
        // A patch that is refused now is refused even if an earlier build has applied it.
        let mut patches = Tree::default();
        for patch in self.builder.locked.project.patches(name) {
            let text = sources::patch(self.builder.locked, cache, self.component, patch)?;
            patches.insert(format!("patches/{}", patch.file), Node::bytes(&text, false));
        }
        let key = self.key();
        let entry = cache.path(Bucket::Components, &key.to_string());
        let work = cache.path(Bucket::Work, &format!("{name}-{key:.16}"));
        let reuse = || {
            cached(&entry)
                .filter(|_| !options.fresh)
                .inspect(|_| terminal::note(format!("Reusing {name}")))
        };
        if let Some(tree) = reuse() {
            return Ok((tree, false));
        }
        let _lock = files::lock_in_cache(&work, name)?;
        if let Some(tree) = reuse() {
            return Ok((tree, false));
        }

        files::remove(&work)?;
        let out = self.compile(&work, patches)?;
        let tree = Tree::read(&out)?;
        // A fresh result must not replace an entry that another build may be reading.
        let home =
            if options.fresh { self.builder.scratch.join(format!("built-{name}")) } else { entry };
        files::remove(&home)?;
        tree.write(&home.join("out"), None)?;
        files::write(&home.join("digest"), tree.digest().to_string().as_bytes())?;
        files::remove(&work)?;
        Ok((Tree::read(&home.join("out"))?, true))
    }

    /// The digest of everything that the steps can see, but for the number of jobs.
    fn key(&self) -> Digest {
        let (locked, component) = (self.builder.locked, self.component);
        let source = |name: &Name| {
            let source = locked.project.source(name);
            let url = source.address().filter(|_| !component.rewrite_urls.is_empty());
            let executable = matches!(
                locked.project.locals.get(name),
                Some(Local::File(Node::File { executable: true, .. }))
            );
            (locked.source_digest(name), self.seed_path(source), url, executable, source.unpack)
        };
        let patches = locked.project.patches(&component.name).iter();
        cache::key(&(
            image::key(locked),
            self.env(),
            source(&component.source),
            component.seeds.iter().map(source).collect::<Vec<_>>(),
            patches
                .map(|patch| locked.project.patch_digest(&component.name, patch))
                .collect::<Vec<_>>(),
            &component.rewrite_urls,
            component
                .needs
                .iter()
                .map(|name| (name, self.earlier[name].digest()))
                .collect::<Vec<_>>(),
            &component.steps,
        ))
    }

    /// The steps' variables, less `JOBS`.
    fn env(&self) -> BTreeMap<String, String> {
        let fixed = [
            ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
            ("LC_ALL", "C.UTF-8"),
            ("TZ", "UTC"),
            ("USER", "root"),
            ("PYTHONHASHSEED", "0"),
            ("TAR_OPTIONS", "--no-same-owner"),
            (
                "SOURCE_DATE_EPOCH",
                &self.builder.locked.project.recipe.source_date_epoch.to_string(),
            ),
        ];
        let places = [("HOME", "home"), ("OUT", "out"), ("SEEDS", "seeds"), ("DEPS", "deps")];
        let mut env: BTreeMap<_, _> =
            fixed.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        env.extend(
            places.map(|(name, directory)| (name.to_owned(), format!("{WORK}/{directory}"))),
        );
        env.extend(
            self.component.env.iter().map(|(name, value)| (name.to_string(), value.clone())),
        );
        env
    }

    /// Where a seed lies, relative to the work directory.
    fn seed_path(&self, source: &Source) -> String {
        match self.builder.locked.project.locals.get(&source.name) {
            Some(Local::Directory(_)) => format!("seeds/{}", source.name),
            _ => format!("seeds/{}/{}", source.name, source.file_name()),
        }
    }

    /// Runs the patches and the steps under `work`, and returns the directory that they filled.
    fn compile(&self, work: &Path, patches: Tree) -> crate::Result<PathBuf> {
        let (Builder { locked, cache, engine, options, .. }, name) =
            (self.builder, &self.component.name);
        let root = image::root(locked, cache)?;
        terminal::note(format!("Building {name} with {}", engine.kind));
        let started = Instant::now();
        let inside = work.join("sandbox");
        self.lay_out(&inside, patches)?;
        let sandbox = Sandbox::new(engine, &root, &inside)?;
        let mut env = self.env();
        env.insert("JOBS".to_owned(), options.jobs.to_string());

        let result = self.run_all(&sandbox, &env, &inside, Log::create(&work.join("log"))?);
        let failure = result.as_ref().err().and_then(crate::Error::downcast_ref::<BuildError>);
        if let Some(error) = failure.filter(|_| options.shell) {
            match error {
                // Their hints would suggest the shell that is about to open.
                BuildError::Step { step } | BuildError::Network { step } => terminal::note(step),
                other => terminal::note(other),
            }
            terminal::note(format!(
                "Opening a shell in {WORK}/src, as the build left it. `exit` ends it."
            ));
            sandbox.run(&Job::shell(&env), None, || {})?;
        }
        result?;
        terminal::note(format!("Built {name} in {:.1} s", started.elapsed().as_secs_f64()));
        // A step may have replaced the directory by a link.
        Ok(archive::resolve(&inside, Path::new("out")).doing("find", &inside.join("out"))?)
    }

    fn lay_out(&self, inside: &Path, patches: Tree) -> crate::Result<()> {
        let (Builder { locked, cache, .. }, component) = (self.builder, self.component);
        for directory in ["home", "out"] {
            files::create_dir(&inside.join(directory))?;
        }
        sources::unpack(
            locked,
            cache,
            locked.project.source(&component.source),
            &inside.join("src"),
        )?;
        let mut tree = patches;
        for seed in component.seeds.iter().map(|name| locked.project.source(name)) {
            tree.extend(sources::whole(locked, cache, seed, &self.seed_path(seed))?);
        }
        for need in &component.needs {
            tree.extend(self.earlier[need].under(&format!("deps/{need}")));
        }
        Ok(tree.write(inside, Some(locked.project.recipe.source_date_epoch.into()))?)
    }

    fn run_all(
        &self,
        sandbox: &Sandbox,
        env: &BTreeMap<String, String>,
        inside: &Path,
        mut log: Log,
    ) -> crate::Result<()> {
        let Component { name, steps, .. } = self.component;
        let mut run = |label: String, title: &str, job: Job| -> crate::Result<_> {
            log.begin(title)?;
            let spinner = terminal::spinner(format!("{name}: {label}"));
            let code = sandbox.run(&job, Some(&log.file), || {
                spinner.set_message(format!("{name}: {label}  {}", log.latest()))
            });
            spinner.finish_and_clear();
            Ok(Some(code?).filter(|code| *code != 0).map(|code| (code, log.excerpt())))
        };

        for Patch { file, .. } in self.builder.locked.project.patches(name) {
            if let Some((code, log)) =
                run(file.to_string(), file, patch::job(env, &format!("{WORK}/patches/{file}")))?
            {
                return Err(patch::failure(name.to_string(), file.to_string(), code, log).into());
            }
        }
        // The image's `patch` may have replaced the directory by a link.
        let source =
            archive::resolve(inside, Path::new("src")).doing("find", &inside.join("src"))?;
        self.rewrite_urls(&source)?;
        self.reset_times(&source)?;
        for (number, script) in (1..).zip(steps) {
            if let Some((code, log)) = run(
                format!("step {number} of {}", steps.len()),
                script,
                Job::script(env, script, &[]),
            )? {
                let step = Box::new(FailedStep {
                    component: name.to_string(),
                    number,
                    script: script.clone(),
                    code,
                    log,
                });
                return Err(if step.log.reached_for_network() {
                    BuildError::Network { step }
                } else {
                    BuildError::Step { step }
                }
                .into());
            }
        }
        Ok(())
    }

    /// Points the build system's own downloads at the seeds. It goes on checking their digests.
    fn rewrite_urls(&self, source: &Path) -> crate::Result<()> {
        let project = &self.builder.locked.project;
        let url = |seed: &Source| match seed.address()? {
            Address::Url(url) => Some((url, format!("file://{WORK}/{}", self.seed_path(seed)))),
            _ => None,
        };
        let mut urls: Vec<_> =
            self.component.seeds.iter().filter_map(|name| url(project.source(name))).collect();
        // One URL may be the start of another.
        urls.sort_by_key(|(url, _)| std::cmp::Reverse(url.len()));
        for file in &self.component.rewrite_urls {
            let path = archive::resolve(source, Path::new(&**file))
                .doing("find", &source.join(&**file))?;
            let before = fs::read_to_string(&path).doing("read", &path)?;
            let after =
                urls.iter().fold(before.clone(), |text, (url, local)| text.replace(&**url, local));
            if after == before {
                return Err(BuildError::NothingToRewrite {
                    component: self.component.name.to_string(),
                    file: file.to_string(),
                }
                .into());
            }
            fs::write(&path, after).doing("write", &path)?;
        }
        Ok(())
    }

    /// Gives patched files and directories the same time as the rest, so that no clock shows.
    fn reset_times(&self, source: &Path) -> crate::Result<()> {
        use rustix::fs::{AtFlags, CWD, Timespec, Timestamps, utimensat};

        let time = Timespec {
            tv_sec: self.builder.locked.project.recipe.source_date_epoch.into(),
            tv_nsec: 0,
        };
        let times = Timestamps { last_access: time, last_modification: time };
        for entry in walkdir::WalkDir::new(source) {
            let entry = entry.doing("list", source)?;
            utimensat(CWD, entry.path(), &times, AtFlags::SYMLINK_NOFOLLOW)
                .doing("set the time of", entry.path())?;
        }
        Ok(())
    }
}

/// A cache entry's files, if they are all there and unchanged.
fn cached(entry: &Path) -> Option<Tree> {
    let recorded: Digest = fs::read_to_string(entry.join("digest")).ok()?.parse().ok()?;
    let tree = Tree::read(&entry.join("out")).ok().filter(|tree| tree.digest() == recorded);
    if tree.is_none() {
        ::log::debug!("{} is damaged, so it is built again", entry.display());
    }
    tree
}
