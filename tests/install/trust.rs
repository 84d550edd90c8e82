//! Trusted keys, and going back.

use std::fs;

use hrx_test_support::server::Server;
use hrx_test_support::{Run, World};

use crate::samples::Samples;

#[test]
fn a_publisher_changes_keys() {
    let world = World::new();
    let (first, second) = (world.small("1.0.0"), world.small("2.0.0"));
    let new = world.keygen("new");
    world.sign(&second, "new");
    world.hrx(&["trust", "add", "key.pub"]).ok();
    world.hrx(&["prepare", first.location()]).ok();
    world.hrx(&["prepare", second.location()]).fails(&[&new.id(), "hrx trust add"]);
    assert!(
        fs::read_to_string(world.path("new.pub"))
            .unwrap()
            .contains(new.id().trim_start_matches('0'))
    );

    world.hrx(&["trust", "add", &new.to_string()]).ok();
    assert_eq!(world.hrx(&["trust", "list", "--json"]).ok().json()["keys"][1]["id"], new.id());
    world.hrx(&["prepare", second.location()]).ok();
    // A key on the command line stands in place of the stored ones.
    world.prepare(second.location()).fails(&["not trusted"]);

    world.hrx(&["trust", "remove", &new.id().to_lowercase()]).ok();
    world.hrx(&["trust", "remove", &new.id()]).fails(&["is not trusted"]);
    assert_eq!(world.hrx(&["trust", "list"]).ok().stdout.lines().count(), 1);
    world.hrx(&["prepare", second.location()]).fails(&["not trusted"]);
    world.hrx(&["verify"]).ok().says(&["demo 2.0.0"]);
}

#[test]
fn a_key_can_be_limited_to_a_name() {
    let world = World::new();
    let release = world.small("1.0.0");
    world.hrx(&["trust", "add", "key.pub", "--name", "other"]).ok();
    world.hrx(&["prepare", release.location()]).fails(&["trusted only for other names"]);
    world.hrx(&["trust", "add", "key.pub", "--name", "demo"]).ok();
    world.hrx(&["prepare", release.location()]).ok();
}

#[test]
fn going_back_needs_a_flag_or_a_digest() {
    let world = World::new();
    let (old, new) = (world.small("1.9.0"), world.small("1.10.0"));
    world.prepare(new.location()).ok();
    fs::remove_dir_all(world.path("cache")).unwrap();
    world
        .prepare(old.location())
        .fails(&["offers demo 1.9.0, but 1.10.0 has been seen", "--allow-downgrade"]);
    world.hrx(&["prepare", old.location(), "--sha256", &old.digest()]).ok();
    world.prepare(old.location()).arg("--allow-downgrade").ok();
    world.prepare(old.location()).fails(&["1.10.0 has been seen"]);

    let reissued = world.data("1.10.0", &[("other", 1, 1)]);
    world.prepare(reissued.location()).fails(&["seen before with another digest"]);
    world.prepare(reissued.location()).arg("--allow-downgrade").ok();
    world.prepare(reissued.location()).ok();
}

#[test]
fn a_signature_planted_in_the_cache_vouches_for_nothing() {
    let world = World::new();
    let release = world.small("1.0.0");
    let forged = fs::read_to_string(release.signature()).unwrap().replace("version:1", "version:7");
    let installed = world.prepare(release.location()).ok().path();
    fs::write(release.signature(), &forged).unwrap();
    world.prepare(release.location()).fails(&["does not match its signature"]);

    let stored = installed.with_file_name("manifest.json.minisig");
    fs::remove_file(&stored).unwrap();
    fs::write(stored, forged).unwrap();
    fs::remove_dir_all(world.path("home")).unwrap();
    world.prepare(release.location()).fails(&["does not match its signature"]);
}

#[test]
fn a_signed_manifest_cannot_pass_for_another_release() {
    let world = World::new();
    let (old, new) = (world.small("1.0.0"), world.small("2.0.0"));
    for name in [new.name(), "latest.json"] {
        fs::copy(&old.manifest, world.path(format!("dist/{name}"))).unwrap();
        fs::copy(old.signature(), world.path(format!("dist/{name}.minisig"))).unwrap();
    }
    world.prepare(new.location()).fails(&["another release, demo 1.0.0"]);
    world.prepare("dist/latest.json").ok().says(&["demo 1.0.0"]);
}

/// `text` as Windows, git and pastes leave it, each with the words for that change.
pub fn as_saved(text: &str) -> Vec<(Vec<u8>, &'static str)> {
    let crlf = text.replace('\n', "\r\n");
    let utf16 = format!("\u{feff}{crlf}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    vec![
        (crlf.into(), "CRLF"),
        (format!("\u{feff}{text}").into(), "byte order mark"),
        (utf16, "UTF-16"),
        (text.trim_end().into(), "newline"),
        (format!("\n  {text} \n\n").into(), "space"),
    ]
}

#[test]
fn keys_and_signatures_work_as_people_save_them() {
    let world = World::new();
    let release = world.small("1.0.0");
    for path in [world.path("key.pub"), release.signature(), world.path("key.sec")] {
        let text = fs::read_to_string(&path).unwrap();
        for (bytes, _) in as_saved(&text).into_iter().chain(as_saved(&text.replace('\n', " \t\n")))
        {
            fs::write(&path, bytes).unwrap();
            if path.ends_with("key.sec") {
                world.sign(&release, "key");
            }
            world.prepare(release.location()).ok();
        }
    }
}

#[test]
fn a_manifest_that_a_text_tool_changed_is_refused_with_the_likely_causes() {
    let world = World::new();
    let release = world.small("1.0.0");
    let digest = release.digest();
    for (bytes, _) in as_saved(&fs::read_to_string(&release.manifest).unwrap()) {
        fs::write(&release.manifest, bytes).unwrap();
        world.prepare(release.location()).fails(&[
            "does not match its signature",
            "CRLF",
            "byte order mark",
        ]);
        world.hrx(&["prepare", release.location(), "--sha256", &digest]).fails(&["CRLF"]);
    }
    world.hrx(&["prepare", "dist", "--key", ""]).fails(&["it is empty"]);
    world.holds_only(&[]);
}

#[test]
fn a_damaged_or_newer_trust_store_is_left_alone() {
    let world = World::new();
    for (text, message) in
        [("{\"format\": 1, \"keys\": [", "is damaged"), ("{\"format\": 2}", "upgrade hrx")]
    {
        let path = world.write("home/.config/hrx/trust.json", text);
        world.hrx(&["trust", "add", "key.pub"]).fails(&["trust.json", message]);
        assert_eq!(fs::read_to_string(path).unwrap(), text);
    }
}

#[test]
fn a_file_named_as_the_key_does_not_stand_in_for_it() {
    let world = World::new();
    let (release, other) = (world.small("1.0.0"), world.keygen("other").to_string());
    // Base64 may end in a slash, and a file's name may not.
    world.write(other.trim_end_matches('/'), fs::read(world.path("key.pub")).unwrap());
    world.hrx(&["prepare", release.location(), "--key", &other]).fails(&["is not trusted"]);
}

#[test]
fn another_platforms_manifest_cannot_pass_for_a_release() {
    let world = World::new();
    let (old, new) = (world.small("1.0.0"), world.small("2.0.0"));
    world.edit(&old, |manifest| manifest["platform"] = "riscv64-linux".into());
    fs::copy(&old.manifest, &new.manifest).unwrap();
    fs::copy(old.signature(), new.signature()).unwrap();
    world
        .hrx(&["download", new.location(), "--key", "key.pub", "--out", "mirror"])
        .fails(&["another release, demo 1.0.0 for riscv64-linux"]);
    fs::remove_file(old.archive()).unwrap();
    world
        .hrx(&["prepare", old.location(), "--sha256", &old.digest()])
        .fails(&["is built for riscv64-linux", "this machine is"]);
}

#[test]
fn a_key_opens_what_it_prepared_however_that_was_first_installed() {
    let world = World::new();
    let release = world.small("1.0.0");
    let url = Server::honest(&world).url(&release);
    let path = |location: &str, key| {
        world.hrx(&["path", "--bundle", location]).env("HRX_BUNDLE_KEY", key).run()
    };
    world.hrx(&["prepare", &url, "--sha256", &release.digest()]).ok();
    path(&url, "key.pub").exits(1);
    path(release.location(), "key.pub").exits(0);
    world.prepare(&url).ok();
    path(&url, "key.pub").exits(0);

    world.keygen("new");
    path(release.location(), "new.pub").exits(1);
    world.sign(&release, "new");
    world.hrx(&["prepare", &url, "--key", "new.pub"]).ok();
    path(&url, "new.pub").exits(0);
}
