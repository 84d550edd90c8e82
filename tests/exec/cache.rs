//! The kernel cache.

use std::collections::HashMap;
use std::fs;
use std::process::Stdio;

use hrx::exec::{KernelCache, Request, Source};
use hrx_exec::api::compile::CompilerExt;
use hrx_test_support::{Ran, Run, built, portable_stage};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use crate::{Lab, request};

const ENTRIES: &str = "cache/kernels-v1";
const COMPILE: &str = "compile gemm_i8.comp -t vulkan1.2 -DM=8 -DN=8 -DK=8";
const HIT: &str = "found in the cache";
const MISS: &str = ": compiled";

/// Requests that differ in every way that one can, from pieces that run together when joined.
fn requests() -> impl Strategy<Value = Request> {
    let text = |tail| {
        format!(
            "#version 460\n#include \"h\"\n#ifndef A\n#define A 0\n#endif\n#ifndef A1\n#define A1 0\n#endif\n\
             layout(constant_id = 1) const int S = 0; layout(binding = 0) buffer B {{ int b; }};\n\
             void main() {{ b = S + A + A1 * 100 + H{tail}; }}"
        )
    };
    let source = (select(&["a", "b"]), select(&["", "+1"]), select(&["1", "11"])).prop_map(
        move |(name, tail, h)| {
            Source::new(name, text(tail)).with_file("h", format!("#define H {h}\n"))
        },
    );
    let pairs =
        |names: &'static [&str]| prop::collection::vec((select(names), select(&["1", "11"])), 0..2);
    let parts = (
        source,
        select(&["vulkan1.1", "vulkan1.2"]),
        pairs(&["A", "A1"]),
        pairs(&["spec.1", "spec.S"]),
        any::<bool>(),
    );
    parts.prop_map(|(source, target, constants, options, debug)| {
        let mut request = Request::new(source, target).option("debug", debug);
        request = constants.iter().fold(request, |it, (name, value)| it.constant(*name, value));
        options.iter().fold(request, |it, (name, value)| it.option(*name, value))
    })
}

#[test]
fn requests_that_compile_differently_never_share_a_key() {
    let lab = Lab::new();
    let fresh = lab.compiler();
    let cached = fresh.clone().with_cache(KernelCache::at(lab.world.path("entries")));
    let (mut runner, mut seen, mut hits) = (TestRunner::deterministic(), HashMap::new(), 0);
    for _ in 0..400 {
        let request = requests().new_tree(&mut runner).unwrap().current();
        assert_eq!(*seen.entry(cached.key(&request)).or_insert(request.clone()), request);
        let [ours, truth] = [&cached, &fresh].map(|compiler| compiler.compile(&request).unwrap());
        assert_eq!((ours.code(), ours.report()), (truth.code(), truth.report()));
        hits += usize::from(ours.was_cached());
    }
    assert!(hits > 50 && hits == 400 - seen.len(), "{hits} hits, {} keys", seen.len());
}

#[test]
fn the_key_covers_includes_and_the_compiler_but_not_the_directory() {
    let lab = Lab::new();
    lab.hrx(COMPILE).ok().says(&[MISS]);
    for name in ["gemm_i8.comp", "gemm.glsl"] {
        lab.world.write(format!("moved/{name}"), fs::read(lab.world.path(name)).unwrap());
    }
    lab.hrx(COMPILE).current_dir(lab.world.path("moved")).ok().says(&[HIT]);
    let header = fs::read_to_string(lab.world.path("gemm.glsl")).unwrap();
    lab.world.write("gemm.glsl", header.replace("SIDE = 8", "SIDE = 4"));
    lab.hrx(COMPILE).ok().says(&[MISS]);

    lab.world.command("cp").arg("-r").arg(portable_stage().join(".")).arg("patched").ok();
    let library = "patched/lib/libglslang.so.15";
    lab.world.write(library, [fs::read(lab.world.path(library)).unwrap(), vec![0]].concat());
    lab.world.bundler(&["probe", "patched"]).ok();
    lab.hrx(COMPILE).ok().says(&[HIT]);
    lab.hrx(COMPILE).env("HRX_RUNTIME_DIR", "patched").ok().says(&[MISS]);
}

#[test]
fn a_damaged_entry_is_rebuilt() {
    let lab = Lab::new();
    let compiler = lab.compiler().with_cache(KernelCache::at(lab.world.path("entries")));
    let [wanted, other] =
        [1, 2].map(|size| request(&format!("layout(local_size_x = {size}) in; void main() {{}}")));
    let [path, other_path] = [&wanted, &other].map(|request| {
        compiler.compile(request).unwrap();
        lab.world.path("entries").join(compiler.key(request).to_string())
    });
    let (entry, code) =
        (fs::read(&path).unwrap(), compiler.compile(&wanted).unwrap().code().to_vec());
    let mut damaged =
        vec![Vec::new(), entry[..entry.len() - 1].to_vec(), fs::read(other_path).unwrap()];
    for index in (0..entry.len()).step_by(37) {
        damaged.push(entry.clone());
        damaged.last_mut().unwrap()[index] ^= 1;
    }
    for bytes in damaged {
        fs::write(&path, bytes).unwrap();
        let artifact = compiler.compile(&wanted).unwrap();
        assert!(!artifact.was_cached() && artifact.code() == code);
        assert!(fs::read(&path).unwrap() == entry);
    }
}

/// Whoever can write to the cache can also make a checksum.
#[test]
fn always_hash_takes_no_entry_on_faith() {
    let lab = Lab::new();
    lab.hrx(&format!("{COMPILE} -o true.spv")).ok();
    let [path] = &lab.files(ENTRIES)[..] else { panic!("one entry was written") };
    let (honest, code) = (fs::read(path).unwrap(), fs::read(lab.world.path("true.spv")).unwrap());
    let mut forged = honest.clone();
    let generator = forged.windows(code.len()).position(|part| part == code).unwrap() + 8;
    forged[generator] ^= 1;
    let key: hrx::Digest = path.file_name().unwrap().to_str().unwrap().parse().unwrap();
    let sum = hrx::Digest::of([&key.as_bytes()[..], &forged[45..]].concat());
    forged[13..45].copy_from_slice(sum.as_bytes());
    fs::write(path, forged).unwrap();

    let compile = || lab.hrx(&format!("{COMPILE} -o got.spv"));
    compile().ok().says(&[HIT]);
    assert!(fs::read(lab.world.path("got.spv")).unwrap() != code);
    compile().env("HRX_ALWAYS_HASH", "1").ok().says(&[MISS]);
    assert!(fs::read(lab.world.path("got.spv")).unwrap() == code);
    assert!(fs::read(path).unwrap() == honest);
}

#[test]
fn processes_share_one_entry() {
    let lab = Lab::new();
    let start = |index| {
        let mut command = lab.hrx(&format!("{COMPILE} --json -o {index}.spv"));
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let children: Vec<_> = (0..8).map(start).collect();
    let reports: Vec<_> = (children.into_iter())
        .map(|child| Ran::from(child.wait_with_output().unwrap()).exits(0).json())
        .collect();
    assert_eq!(lab.files(ENTRIES).len(), 1);
    let last = lab.hrx(&format!("{COMPILE} --json")).ok().says(&[HIT]).json();
    assert!(reports.iter().all(|report| *report == last));
}

#[test]
fn a_filled_cache_works_read_only_and_offline() {
    let lab = Lab::new();
    lab.hrx(COMPILE).ok();
    let sealed = |flags: &str| {
        let mut command = lab.world.command("bwrap");
        command.args(["--ro-bind", "/", "/", "--dev", "/dev", "--unshare-net"]).arg(built("hrx"));
        command
            .args(format!("{COMPILE} -o /dev/null{flags}").split(' '))
            .env("HRX_OFFLINE", "1")
            .ok()
    };
    sealed("").says(&[HIT]);
    sealed(" -DOTHER").says(&[MISS]);
    assert_eq!(lab.files(ENTRIES).len(), 1);

    fs::create_dir(lab.world.path("system")).unwrap();
    fs::rename(lab.world.path(ENTRIES), lab.world.path("system/kernels-v1")).unwrap();
    lab.hrx(COMPILE).ok().says(&[HIT]);
    lab.hrx(&format!("{COMPILE} --no-cache")).ok().says(&[MISS]);
}
