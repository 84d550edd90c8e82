//! Bad releases. Each has its own message, installs nothing, and harms nothing that is installed.

use std::fs;

use hrx_test_support::{Release, Run, World};
use serde_json::json;

use crate::samples::{Samples, flip, minisign};

#[track_caller]
fn refused(parts: &[&str], spoil: impl FnOnce(&World, &Release)) {
    let world = World::new();
    let good = world.small("1.0.0");
    let installed = world.prepare(good.location()).ok().path();
    let bad = world.small("2.0.0");
    spoil(&world, &bad);
    world.prepare(bad.location()).fails(parts);
    world.holds_only(&[&good]);
    assert_eq!(world.hrx(&["path"]).ok().path(), installed);
    world.hrx(&["verify"]).ok();
    // Nor did the refused version count as seen.
    world.prepare(good.location()).ok();
    assert!(!world.path("escaped").exists() && !world.path("cache/escaped").exists());
}

fn resize(release: &Release, by: i64) {
    let file = fs::File::options().write(true).open(release.archive()).unwrap();
    file.set_len(file.metadata().unwrap().len().strict_add_signed(by)).unwrap();
}

/// A tar header for an empty file, with any name at all.
fn header(name: &str) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_size(0);
    header.set_cksum();
    header.as_bytes().to_vec()
}

#[test]
fn a_signature_that_is_missing_malformed_or_a_strangers() {
    refused(&["is missing, so nothing vouches"], |_, bad| {
        fs::remove_file(bad.signature()).unwrap()
    });
    refused(&["is not a minisign signature"], |_, bad| fs::write(bad.signature(), "").unwrap());
    refused(&["which is not trusted"], |world, bad| {
        world.keygen("stranger");
        world.sign(bad, "stranger");
    });
}

#[test]
fn a_changed_byte_in_any_of_the_three_files() {
    refused(&["does not match its signature"], |_, bad| flip(&bad.manifest, 40));
    refused(&["does not match its signature"], |_, bad| {
        let signature = fs::read_to_string(bad.signature()).unwrap();
        fs::write(bad.signature(), signature.replace("version:2", "version:3")).unwrap();
    });
    let world = World::new();
    let release = world.small("1.0.0");
    let size = release.read().archive.size as usize;
    for offset in (0..size).step_by(size / 16).chain(size - 24..size) {
        flip(release.archive(), offset);
        world.prepare(release.location()).fails(&[
            "was altered: the frame at byte",
            "expected: ",
            "received: ",
        ]);
        flip(release.archive(), offset);
    }
    world.holds_only(&[]);
    world.prepare(release.location()).ok();
}

#[test]
fn an_archive_of_another_length_or_none() {
    refused(&["is truncated"], |_, bad| resize(bad, -1));
    refused(&["is truncated: it has 0 of"], |_, bad| fs::write(bad.archive(), "").unwrap());
    refused(&["more than the"], |_, bad| resize(bad, 1));
    refused(&[".tar.zst does not exist"], |_, bad| fs::remove_file(bad.archive()).unwrap());
}

#[test]
fn an_archive_that_disagrees_with_its_signed_manifest() {
    for name in ["extra", "../../../escaped"] {
        let message = format!("{name:?}, which the manifest does not declare");
        refused(&[&message], |world, bad| {
            world.retar(bad, |tar| _ = tar.splice(..0, header(name)))
        });
        refused(&[&message], |world, bad| {
            world
                .retar(bad, |tar| _ = tar.splice(tar.len() - 1024..tar.len() - 1024, header(name)));
        });
    }
    refused(&["it lacks \"large\""], |world, bad| world.retar(bad, |tar| tar.truncate(1536)));
    refused(&["\"large\" do not have the declared digest"], |world, bad| {
        world.retar(bad, |tar| tar[5000] ^= 1)
    });
    refused(&["the header of \"a/small\""], |world, bad| {
        world.retar(bad, |tar| tar[512 + 103] = b'4')
    });
    refused(&["does not end after"], |world, bad| world.retar(bad, |tar| tar.extend([0; 512])));
}

#[test]
fn a_path_or_link_that_leaves_the_bundle() {
    for (entry, message) in [
        (json!({ "path": "../escaped", "type": "directory" }), "the path \"../escaped\" leaves"),
        (json!({ "path": "/escaped", "type": "directory" }), "the path \"/escaped\" leaves"),
        (json!({ "path": "0", "type": "link", "target": "../.." }), "the link \"0\" leaves"),
        (json!({ "path": "0", "type": "link", "target": "/etc" }), "the link \"0\" leaves"),
    ] {
        refused(&[message], |world, bad| {
            world
                .edit(bad, |manifest| manifest["entries"].as_array_mut().unwrap().insert(0, entry));
        });
    }
}

#[test]
fn a_repeated_key_or_a_newer_schema() {
    refused(&["\"name\" appears twice"], |world, bad| {
        let text = fs::read_to_string(&bad.manifest).unwrap();
        fs::write(&bad.manifest, text.replacen('{', "{\"n\\u0061me\": \"other\",", 1)).unwrap();
        minisign(world, bad);
    });
    refused(&["format 3", "upgrade hrx"], |world, bad| {
        world.edit(bad, |manifest| *manifest = json!({ "schema": 3 }))
    });
}

#[test]
fn unknown_fields_are_ignored() {
    let world = World::new();
    let release = world.small("1.0.0");
    world.edit(&release, |manifest| {
        manifest["later"] = json!({ "a": [1] });
        manifest["entries"][0]["later"] = json!(true);
    });
    world.prepare(release.location()).ok();
}

#[test]
fn a_host_that_cannot_load_it_is_told_before_the_archive_is_read() {
    for (pointer, value, parts) in [
        ("host", json!({ "glibc": "2.999" }), ["glibc 2.999 or newer", "this process has 2."]),
        (
            "host",
            json!({ "glibcxx": "3.4.999" }),
            ["GLIBCXX 3.4.999 or newer", "this process has 3.4."],
        ),
    ] {
        refused(&parts, |world, bad| {
            world.edit(bad, |manifest| manifest[pointer] = value);
            fs::remove_file(bad.archive()).unwrap();
        });
    }
}

#[test]
fn another_digest_shows_both() {
    let world = World::new();
    let (release, other) = (world.small("1.0.0"), "ab".repeat(32));
    world
        .hrx(&["prepare", release.location(), "--sha256", &other])
        .fails(&[&other, &release.digest()]);
    world.hrx(&["prepare", release.location()]).fails(&["which is not trusted (no key is)"]);
    world.hrx(&["prepare", release.location(), "--sha256", "abc"]).run().exits(2);
    world.holds_only(&[]);
}

#[test]
fn control_codes_from_a_manifest_do_not_reach_the_terminal() {
    let world = World::new();
    let release = world.small("1.0.0");
    world.edit(&release, |manifest| manifest["entries"][0]["type"] = json!("\u{1b}[2J\u{9b}"));
    let failed = world.prepare(release.location()).fails(&["[2J"]);
    assert!(!failed.stderr.contains(['\u{1b}', '\u{9b}']));
}
