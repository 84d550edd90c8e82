//! The stated limits, each refused within 200 MiB of address space and 10 s of processor time.

use std::fs;

use hrx_test_support::{Release, Run, World};
use serde_json::{Value, json};

use crate::samples::{Samples, minisign};

#[track_caller]
fn refused(message: &str, spoil: impl FnOnce(&World, &Release)) {
    let world = World::new();
    let release = world.small("1.0.0");
    spoil(&world, &release);
    let mut capped = world.wrapped(
        &["prlimit", "--as=209715200", "--cpu=10"],
        &["prepare", "dist", "--key", "key.pub"],
    );
    // glibc would reserve 64 MiB of addresses for each thread.
    capped.env("MALLOC_ARENA_MAX", "1").fails(&[message]);
    world.holds_only(&[]);
}

#[track_caller]
fn refused_with(message: &str, pointer: &str, value: Value) {
    refused(message, |world, release| {
        world.edit(release, |manifest| *manifest.pointer_mut(pointer).unwrap() = value)
    });
}

fn grow(path: std::path::PathBuf) {
    fs::File::options().write(true).open(path).unwrap().set_len(8 << 30).unwrap();
}

#[test]
fn the_sizes_of_the_small_files() {
    refused("larger than 32.0 MiB, the limit for a manifest", |_, release| {
        grow(release.manifest.clone())
    });
    refused("larger than 16.0 KiB, the limit for a signature", |_, release| {
        grow(release.signature())
    });
    refused("larger than 16.0 KiB, the limit for a key", |world, _| grow(world.path("key.pub")));
}

#[test]
fn lists_and_nesting() {
    for (message, value) in [
        ("limit of 100000 items", format!("[{}0]", "0,".repeat(10_000_000))),
        ("limit of 32", "[".repeat(1_000_000)),
    ] {
        refused(message, |world, release| {
            fs::write(&release.manifest, format!("{{\"schema\": 2, \"entries\": {value}}}"))
                .unwrap();
            minisign(world, release);
        });
    }
}

#[test]
fn paths_frames_and_the_total() {
    refused_with("limit of 64 levels", "/entries/0/path", json!(["a"; 65].join("/")));
    refused_with("limit of 1024 bytes", "/entries/0/path", json!("a".repeat(1025)));
    refused_with("16 MiB", "/archive/frames/0/tar_size", json!(1u64 << 40));
    refused_with("16 MiB", "/archive/frames/0/size", json!(u64::MAX));
    refused_with("256 GiB", "/entries/2/size", json!(u64::MAX));
}

#[test]
fn a_frame_that_unpacks_to_more_than_it_declares() {
    refused("does not unpack to the declared size", |world, release| {
        world
            .command("sh")
            .args(["-c", "head -c 1G /dev/zero | zstd -1 >\"$0\""])
            .arg(release.archive())
            .ok();
        let bomb = fs::read(release.archive()).unwrap();
        world.edit(release, |manifest| {
            let archive = &mut manifest["archive"];
            archive["size"] = json!(bomb.len());
            archive["frames"] = json!([{ "size": bomb.len(), "tar_size": archive["tar_size"], "sha256": hrx::Digest::of(&bomb) }]);
        });
    });
}
