//! `hrx compile --corpus`.

use std::path::Path;
use std::process::ExitCode;

use hrx::Bundle;
use hrx::exec::{Compiler, KernelCache};
use hrx_install::bundle::BundleExt;
use hrx_tools::corpus::Corpus;
use hrx_tools::terminal::{self, NOTHING_CHECKED, Outcome};

use super::compile::Flags;

/// Compiles each case for each target that it shares with the bundle, or with `--target`.
pub fn run(bundle: &Bundle, flags: &Flags) -> Outcome {
    let corpus = Corpus::of(bundle)?;
    // The compiler is under test, so nothing comes from the cache.
    let compiler = Compiler::new(bundle)?.with_cache(KernelCache::none());
    let targets =
        flags.target.as_ref().map_or(&bundle.manifest().targets[..], std::slice::from_ref);
    let (mut compiled, mut failed) = (0, 0);
    for case in corpus.iter().flat_map(Corpus::cases) {
        let suits = |target: &&String| match case.targets() {
            [] => flags.target.is_some(),
            own => own.contains(target),
        };
        for target in targets.iter().filter(suits) {
            let (name, compile) = (case.to_string(), || case.compile(&compiler, target));
            match flags.limits.apply("compiling", Path::new(&name), compile) {
                Ok(artifact) => {
                    compiled += 1;
                    let bytes = artifact.code().len();
                    terminal::out(format_args!("ok      {case} for {target}: {bytes} bytes"));
                }
                Err(error) => {
                    failed += 1;
                    terminal::out(format_args!("FAILED  {case} for {target}: {}", error.message()));
                }
            }
        }
    }
    terminal::out(format_args!("{compiled} compiled, {failed} failed; none was run"));
    if compiled + failed == 0 {
        terminal::error(
            "the bundle has no corpus, or none of its kernels is for its targets\nhint: name a target, as in `--target vulkan1.3`",
        );
        return Ok(NOTHING_CHECKED.into());
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
