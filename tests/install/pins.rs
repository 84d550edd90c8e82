//! `hrx.toml`, and which bundle is used.

use std::fs;
use std::os::unix::fs::symlink;

use hrx_test_support::server::Server;
use hrx_test_support::{Release, Run, World};

use crate::samples::Samples;
use crate::trust::as_saved;

#[test]
fn a_colleague_gets_the_same_bytes_from_a_bare_prepare() {
    let (world, colleague) = (World::new(), World::new());
    let release = world.small("1.0.0");
    world.prepare(&Server::honest(&world).url(&release)).arg("--save").ok();
    let pin = fs::read_to_string(world.path("hrx.toml")).unwrap();
    assert!(pin.contains(&release.digest()) && pin.contains("key = \"RW"), "{pin}");

    colleague.write("src/deep/file", "");
    for (bytes, _) in as_saved(&pin.replace(&release.digest(), &release.digest().to_uppercase())) {
        colleague.write("hrx.toml", bytes);
        colleague.hrx(&["prepare"]).current_dir(colleague.path("src/deep")).ok();
        colleague.holds_only(&[&release]);
    }

    // The host now serves other bytes under that name, signed by the same key.
    fs::remove_dir_all(colleague.path("cache")).unwrap();
    world.data("1.0.0", &[("other", 1, 1)]);
    colleague.hrx(&["prepare"]).fails(&["is not the file that was asked for"]);
}

#[test]
fn the_pinned_key_vouches_for_an_update() {
    let world = World::new();
    let (old, new) = (world.small("1.0.0"), world.small("2.0.0"));
    world.prepare(old.location()).arg("--save").ok();
    let old_pin = fs::read_to_string(world.path("hrx.toml")).unwrap();
    assert!(old_pin.contains("manifest = \"dist/demo-1.0.0"), "{old_pin}");
    world.hrx(&["prepare", new.location(), "--save"]).ok();
    assert!(fs::read_to_string(world.path("hrx.toml")).unwrap().contains(&new.digest()));

    // An older checkout goes back with no flag, since its digest is pinned.
    world.write("hrx.toml", old_pin);
    fs::remove_dir_all(world.path("cache")).unwrap();
    world.hrx(&["prepare"]).ok().says(&["demo 1.0.0"]);
}

#[test]
fn a_local_copy_serves_when_the_host_has_dropped_the_release() {
    let world = World::new();
    let release = world.small("1.0.0");
    world.prepare(&Server::honest(&world).url(&release)).arg("--save").ok();
    fs::rename(world.path("dist"), world.path("copy")).unwrap();
    world.hrx(&["prepare"]).ok();

    fs::remove_file(world.path(format!("copy/{}.minisig", release.name()))).unwrap();
    for (args, mirror) in [(&["prepare", "copy"][..], ""), (&["prepare"], "copy")] {
        fs::remove_dir_all(world.path("cache")).unwrap();
        world.hrx(&["prepare"]).fails(&["does not exist"]);
        world.hrx(args).env("HRX_MIRROR", mirror).ok().says(&["demo 1.0.0"]);
    }
}

#[test]
fn the_flag_beats_the_variable_beats_the_pin_beats_the_last_prepared() {
    let world = World::new();
    let releases = ["1.0.0", "2.0.0", "3.0.0", "4.0.0"].map(|version| world.small(version));
    for (index, release) in releases.iter().enumerate() {
        world.prepare(release.location()).args((index == 2).then_some("--save")).ok();
    }
    let variable = [("HRX_BUNDLE_MANIFEST", releases[1].location())];
    world
        .hrx(&["info", "--bundle", releases[0].location()])
        .envs(variable)
        .ok()
        .says(&["demo 1.0.0"]);
    world.hrx(&["info"]).envs(variable).ok().says(&["demo 2.0.0"]);
    world.hrx(&["info"]).ok().says(&["demo 3.0.0"]);
    fs::remove_file(world.path("hrx.toml")).unwrap();
    world.hrx(&["info"]).ok().says(&["demo 4.0.0"]);
}

#[test]
fn variables_can_name_the_bundle_and_what_vouches() {
    let world = World::new();
    let release = world.small("1.0.0");
    let prepare = |name, value: &str| {
        world
            .hrx(&["prepare"])
            .env("HRX_BUNDLE_MANIFEST", release.location())
            .env(name, value)
            .run()
    };
    prepare("HRX_BUNDLE_SHA256", "").exits(1).says(&["not trusted"]);
    prepare("HRX_BUNDLE_SHA256", "xyz").exits(1).says(&["HRX_BUNDLE_SHA256 is set to \"xyz\""]);
    prepare("HRX_BUNDLE_SHA256", &release.digest()).exits(0);
    prepare("HRX_BUNDLE_KEY", "key.pub").exits(0);
}

#[test]
fn a_broken_pin_names_its_line() {
    let world = World::new();
    for (text, parts) in [
        ("manifest = \"a.json\"\nsha265 = \"\"", ["line 2", "sha265"]),
        ("manifest = \"a.json\"", ["hrx.toml", "sha256"]),
        ("format = 3", ["hrx.toml", "upgrade hrx"]),
        (&format!("manifest = 's3://a'\nsha256 = '{:064}'", 0), ["hrx.toml", "scheme"]),
    ] {
        world.write("hrx.toml", text);
        world.hrx(&["prepare"]).fails(&parts);
    }
}

#[test]
fn as_root_a_strangers_pin_is_passed_over() {
    let world = World::new();
    world.prepare(world.small("1.0.0").location()).arg("--save").ok();
    world.prepare(world.small("2.0.0").location()).ok();
    std::os::unix::fs::chown(world.path("hrx.toml"), Some(1234), None).unwrap();
    world.hrx(&["info"]).ok().says(&["demo 2.0.0", "passing over", "user 1234"]);
    world.prepare("dist").arg("--save").fails(&["is not a file of yours"]);
}

#[test]
fn a_pin_outlives_its_alias_and_does_not_go_back_by_it() {
    let (world, colleague) = (World::new(), World::new());
    let [old, pinned, new] = ["1.0.0", "2.0.0", "3.0.0"].map(|version| world.small(version));
    let latest = format!("{}/latest.json", Server::honest(&world).base);
    let point_at = |release: &Release| {
        fs::copy(&release.manifest, world.path("dist/latest.json")).unwrap();
        fs::copy(release.signature(), world.path("dist/latest.json.minisig")).unwrap();
    };
    point_at(&pinned);
    world.prepare(&latest).arg("--save").ok();
    colleague.write("hrx.toml", fs::read(world.path("hrx.toml")).unwrap());

    point_at(&new);
    colleague.hrx(&["prepare"]).ok();
    colleague.holds_only(&[&pinned]);

    point_at(&old);
    colleague.hrx(&["prepare", &latest, "--save"]).fails(&["2.0.0 has been seen"]);
    colleague.hrx(&["prepare", &latest, "--save", "--allow-downgrade"]).ok();
}

#[test]
fn save_replaces_nothing_but_a_pin_or_an_empty_file() {
    let world = World::new();
    let release = world.small("1.0.0");
    let save = || world.prepare(release.location()).arg("--save").run();
    let notes = world.write("notes", "format = 3");
    symlink("notes", world.path("hrx.toml")).unwrap();
    save().exits(1).says(&["upgrade hrx"]);
    assert_eq!(fs::read_to_string(&notes).unwrap(), "format = 3");

    fs::remove_file(notes).unwrap();
    save().exits(1).says(&["is not a file of yours"]);

    fs::remove_file(world.path("hrx.toml")).unwrap();
    world.write("hrx.toml", "");
    save().exits(0);
}

#[test]
fn save_changes_one_entry_and_keeps_the_rest_with_its_comments() {
    let world = World::new();
    let (old, new) = (world.small("1.0.0"), world.small("2.0.0"));
    let other = world.publish("stage", &["--name", "other", "--version", "1.0.0"]);
    let first = format!(
        "# ours\r\nformat = 1\r\n# where\r\nmanifest = {:?} # here\r\n# what\r\nsha256 = {:?} # this\r\n",
        old.location(),
        old.digest()
    );
    world.write("hrx.toml", first);
    let read = || fs::read_to_string(world.path("hrx.toml")).unwrap();
    for (release, kept) in [(&other, &old), (&new, &other)] {
        world.prepare(release.location()).arg("--save").ok();
        let pin = read();
        for part in [
            "# ours\r\n",
            "# where",
            "# here",
            "# what",
            "# this",
            &kept.digest(),
            &release.digest(),
        ] {
            assert!(pin.contains(part), "no {part} in\n{pin}");
        }
    }
    let pin: hrx::Pin = read().parse().unwrap();
    assert_eq!(pin.names(), ["demo", "other"]);
    assert_eq!(
        (pin.digest().to_string(), pin.bundle("other").unwrap().digest().to_string()),
        (new.digest(), other.digest())
    );
    assert!(pin.bundle("third").unwrap_err().message().contains("pins demo, other, but not third"));

    fs::remove_dir_all(world.path("cache")).unwrap();
    assert_eq!(world.hrx(&["prepare"]).ok().stdout.lines().count(), 2);
    world.hrx(&["gc", "0"]).ok();
    world.holds_only(&[&new, &other]);
    world.hrx(&["info"]).ok().says(&["demo 2.0.0"]);
    world.hrx(&["info", "--bundle", "other"]).ok().says(&["other 1.0.0"]);
}

#[test]
fn an_empty_pin_is_valid_and_stands_for_no_bundle() {
    let world = World::new();
    world.write("hrx.toml", "# nothing yet\n");
    let prepared = world.prepare(world.small("1.0.0").location()).ok();
    assert!(!prepared.mentions("warning"));
    world.hrx(&["path"]).ok();
    world.hrx(&["update"]).ok();
    let request = hrx::Request::pinned(&"".parse().unwrap()).settings(world.settings());
    assert!(request.open().unwrap_err().message().contains("pins no bundle yet"));
    world.prepare("dist").arg("--save").ok();
    assert!(
        fs::read_to_string(world.path("hrx.toml"))
            .unwrap()
            .starts_with("# nothing yet\nformat = 2\n")
    );
}

#[test]
fn after_a_rollback_the_name_means_the_release_gone_back_to() {
    let world = World::new();
    let (old, new) = (world.small("1.0.0"), world.small("1.0.1"));
    world.prepare(new.location()).ok();
    world.prepare(old.location()).arg("--allow-downgrade").ok();
    world.hrx(&["info", "--bundle", "demo"]).ok().says(&["demo 1.0.0"]);
}
