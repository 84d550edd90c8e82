//! Indexes: publishing, following a channel, withdrawal, and keys.

use std::fs;

use hrx_test_support::server::Server;
use hrx_test_support::{Run, World};

use crate::daemons::Daemon;
use crate::samples::{KIB, Samples, flip};

pub const INDEX: &str = "dist/demo.index";

/// The version that the project's pin selects.
pub fn version(world: &World) -> String {
    fs::read_to_string(world.hrx(&["path"]).ok().path().join("version")).unwrap()
}

pub fn keys(world: &World, site: &str, flags: &[&str]) -> std::process::Command {
    let mut command = world.bundler(&["keys", "demo", "--in", site, "--root", "root.sec"]);
    command.args(flags);
    command
}

pub fn withdraw(world: &World, site: &str, version: &str) -> std::process::Command {
    let release = format!("demo@{version}");
    world.bundler(&[
        "withdraw",
        &release,
        "--from",
        site,
        "--reason",
        "it miscompiles",
        "--secret",
        "key.sec",
    ])
}

pub fn copy(world: &World, from: &str, to: &str) {
    world.command("cp").args(["-rT", from, to]).ok();
}

/// The life of a bundle that is published to `site`, and that clients find at `index`.
fn story(publisher: &World, site: &str, index: &str) {
    let (user, offline) = (World::new(), World::new());
    let root = publisher.keygen("root").to_string();
    keys(publisher, site, &["--add", "key.pub"]).ok();
    publisher.publish_to(site, "1.0.0", "key").ok();
    user.hrx(&["prepare", index, "--key", &root, "--save"]).ok().says(&["demo 1.0.0"]);
    user.hrx(&["update", "--check"]).ok().says(&["demo 1.0.0 is up to date"]);

    publisher
        .publish_to(site, "1.0.1", "key")
        .arg("--delta-from")
        .arg(publisher.packed("1.0.0").manifest)
        .ok();
    user.hrx(&["update", "--check"]).run().exits(100).says(&["demo 1.0.0 -> 1.0.1"]);
    assert_eq!(version(&user), "1.0.0");
    user.hrx(&["update"]).ok().says(&["1.0.0 -> 1.0.1", "out of 1.0.0 and a delta"]);
    assert_eq!(version(&user), "1.0.1");
    user.hrx(&["verify", "--all"]).ok();

    withdraw(publisher, site, "1.0.1").ok().says(&["stable is at 1.0.0"]);
    for command in ["prepare", "doctor", "update"] {
        user.hrx(&[command]).run().says(&["demo 1.0.1", "was withdrawn", "it miscompiles"]);
    }
    assert_eq!(version(&user), "1.0.0");
    user.hrx(&["list"]).ok().says(&["(withdrawn)", "key "]);

    let new = publisher.keygen("new");
    keys(publisher, site, &["--revoke", "key.pub", "--add", "new.pub"]).ok();
    user.hrx(&["update"]).fails(&["its publisher has revoked"]);
    user.hrx(&["prepare"]).ok();
    publisher.publish_to(site, "1.0.2", "key").fails(&["is revoked"]);
    publisher.publish_to(site, "1.0.2", "new").ok();
    user.hrx(&["update"]).ok().says(&["1.0.0 -> 1.0.2"]);
    user.hrx(&["info"]).ok().says(&["demo 1.0.2", &new.id()]);

    let usb = offline.path("usb").display().to_string();
    user.hrx(&["download", index, "--out", &usb]).ok();
    let again = user.hrx(&["download", index, "--out", &usb, "-v"]).ok();
    assert!(
        !again.stderr.lines().any(|line| line.contains("GET") && line.contains(" 206 ")),
        "{}",
        again.stderr
    );
    offline.write("hrx.toml", fs::read(user.path("hrx.toml")).unwrap());
    offline
        .hrx(&["prepare"])
        .env("HRX_OFFLINE", "1")
        .fails(&["hrx download", "HRX_MIRROR=hrx-mirror"]);
    let gapped =
        |args: &[&str]| offline.hrx(args).env("HRX_OFFLINE", "1").env("HRX_MIRROR", &usb).ok();
    gapped(&["prepare"]).says(&["demo 1.0.2"]);
    gapped(&["update"]).says(&["up to date"]);
    gapped(&["prepare", &usb, "--key", &root, "--version", "1.0.1"]).says(&["it miscompiles"]);
}

#[test]
fn the_whole_story_against_nginx() {
    let world = World::new();
    let nginx = Daemon::nginx(&world, false, "");
    story(&world, "dist", &format!("http://127.0.0.1:{}/demo.index", nginx.port));
}

#[test]
fn the_whole_story_against_a_registry() {
    let world = World::new();
    let registry = Daemon::registry(&world, false);
    let site = format!("oci://127.0.0.1:{}/gpu/demo", registry.port);
    story(&world, &site, &site);
}

#[test]
fn a_published_version_keeps_its_bytes() {
    let world = World::new();
    world.publish_to("dist", "1.0.0", "key").ok();
    let before = fs::read(world.path(INDEX)).unwrap();
    world.publish_to("dist", "1.0.0", "key").ok();
    world.write("stage-1.0.0/more", "x");
    world.publish_to("dist", "1.0.0", "key").fails(&["published already, with other bytes"]);
    world.publish_to("dist", "1.0.0+again", "key").fails(&["differs only after its `+`"]);
    world.keygen("other");
    world.publish_to("dist", "2.0.0", "other").fails(&["is not signed by this key"]);
    assert_eq!(fs::read(world.path(INDEX)).unwrap(), before);
    world.command("minisign").args(["-V", "-p", "key.pub", "-m", INDEX]).ok();
    world.prepare("dist").ok().says(&["demo 1.0.0"]);
}

#[test]
fn publishers_that_run_at_once_lose_nothing() {
    let world = World::new();
    let registry = Daemon::registry(&world, false);
    let versions = ["1.0.0", "1.0.1", "1.0.2", "1.0.3"];
    for site in ["dist".to_owned(), format!("oci://127.0.0.1:{}/demo", registry.port)] {
        let commands = versions.map(|version| world.publish_to(&site, version, "key"));
        std::thread::scope(|scope| {
            for mut command in commands {
                scope.spawn(move || command.ok());
            }
        });
        let user = World::new();
        let site = if site == "dist" { world.path("dist").display().to_string() } else { site };
        let prepare = || {
            let mut command = user.hrx(&["prepare", &site, "--key"]);
            command.arg(world.path("key.pub"));
            command
        };
        prepare().ok().says(&["demo 1.0.3"]);
        for version in versions {
            prepare().args(["--version", version]).ok();
        }
    }
}

#[test]
fn a_publish_that_is_killed_at_any_rename_leaves_a_valid_index() {
    let world = World::new();
    world.publish_to("first", "1.0.0", "key").ok();
    let (release, mut killed) = (world.packed("1.0.1"), 0);
    for rename in 1..=8 {
        for dir in ["dist", "home"] {
            _ = fs::remove_dir_all(world.path(dir));
        }
        copy(&world, "first", "dist");
        let calls = "rename,renameat,renameat2";
        let mut publish = world.command("strace");
        publish.args(["-fo/dev/null", &format!("--inject={calls}:signal=KILL:when={rename}")]);
        publish.arg(hrx_test_support::built("hrx-bundle"));
        let flags = ["publish", release.location(), "--to", "dist", "--secret", "key.sec"];
        killed += usize::from(publish.args(flags).run().code != 0);
        world.prepare(INDEX).ok().says(&["demo 1.0."]);
        world.bundler(&flags).ok();
        world.prepare(INDEX).ok().says(&["demo 1.0.1"]);
    }
    assert!(killed >= 3, "{killed}");
}

#[test]
fn a_pre_release_is_never_chosen_unasked_and_holds_nothing_back() {
    let world = World::new();
    world.publish_to("dist", "1.0.0", "key").ok();
    world
        .publish_to("dist", "2.0.0-rc.1", "key")
        .args(["--channel", "stable"])
        .fails(&["is a pre-release"]);
    world.publish_to("dist", "2.0.0-rc.1", "key").args(["--channel", "beta"]).ok();
    world.prepare(INDEX).ok().says(&["demo 1.0.0"]);
    world.prepare(INDEX).args(["--channel", "nightly"]).fails(&["beta, stable"]);
    world.prepare(INDEX).args(["--channel", "beta"]).ok().says(&["demo 2.0.0-rc.1"]);

    fs::remove_dir_all(world.path("dist")).unwrap();
    let [_, candidate, fix, later] =
        ["1.0.0", "2.0.0-rc.2", "1.0.1", "3.0.0"].map(|version| world.small(version));
    world.prepare(candidate.location()).ok();
    world.hrx(&["download", later.location(), "--key", "key.pub", "--out", "mirror"]).ok();
    fs::remove_file(later.manifest).unwrap();
    world.prepare("dist").ok().says(&["demo 1.0.1", &fix.digest()]);
}

#[test]
fn rollback_an_old_index_or_key_list_is_refused() {
    let (world, colleague) = (World::new(), World::new());
    world.keygen("root");
    keys(&world, "dist", &["--add", "key.pub"]).ok();
    world.publish_to("dist", "1.0.0", "key").ok();
    copy(&world, "dist", "old");
    world.publish_to("dist", "1.0.1", "key").ok();
    world.keygen("spare");
    keys(&world, "dist", &["--add", "spare.pub"]).ok();
    let index = format!("{}/demo.index", Server::honest(&world).base);
    world.hrx(&["prepare", &index, "--key", "root.pub", "--save"]).ok();
    world.hrx(&["download", &index, "--out", "mirror"]).ok();
    fs::remove_dir_all(world.path("cache")).unwrap();

    copy(&world, "old", "dist");
    world.hrx(&["update"]).fails(&["demo.keys", "it is an old copy"]);
    fs::remove_file(world.path("dist/demo.keys")).unwrap();
    world.hrx(&["update"]).fails(&["demo.index", "it is an old copy"]);
    // A machine that has seen nothing still has the pin's version, and a mirror has its own index.
    copy(&world, "old", "dist");
    colleague.write("hrx.toml", fs::read(world.path("hrx.toml")).unwrap());
    colleague
        .hrx(&["download", &index, "--out"])
        .arg(world.path("mirror"))
        .fails(&["it is an old copy"]);
    world.command("sh").args(["-c", "cp mirror/demo.keys* dist"]).ok();
    colleague.hrx(&["update"]).fails(&["offers demo 1.0.0, but 1.0.1 has been seen"]);
}

/// Changes the index's JSON, and signs that with `KEY.sec`.
fn forge(world: &World, key: &str, change: impl FnOnce(&mut serde_json::Value)) {
    let mut index = serde_json::from_slice(&fs::read(world.path(INDEX)).unwrap()).unwrap();
    change(&mut index);
    world.write(INDEX, index.to_string());
    world.command("minisign").args(["-S", "-s", &format!("{key}.sec"), "-m", INDEX]).ok();
}

#[test]
fn freeze_an_expired_index_stops_updates_and_not_pins() {
    let world = World::new();
    world.publish_to("dist", "1.0.0", "key").args(["--expires", "30"]).ok();
    world.prepare(INDEX).arg("--save").ok();
    forge(&world, "key", |index| (index["expires"], index["sequence"]) = (1.into(), 2.into()));
    world.hrx(&["update"]).fails(&["it expired"]);
    world.prepare(INDEX).fails(&["it expired"]);
    fs::remove_dir_all(world.path("cache")).unwrap();
    world.hrx(&["prepare"]).ok().says(&["may hide a withdrawal"]);
    world.publish_to("dist", "1.0.0", "key").ok();
    world.hrx(&["update"]).ok();
}

#[test]
fn mix_and_match_no_signed_file_passes_for_another() {
    let world = World::new();
    let [old, new] = ["1.0.0", "1.0.1"].map(|version| {
        world.publish_to("dist", version, "key").ok();
        world.packed(version)
    });
    copy(&world, "dist", "good");
    fs::copy(&old.manifest, world.path("dist").join(new.name())).unwrap();
    world.prepare(INDEX).fails(&["is not the file that was asked for"]);
    forge(&world, "key", |index| {
        index["releases"][1]["platforms"] = index["releases"][0]["platforms"].clone();
        index["sequence"] = 3.into();
    });
    world.prepare(INDEX).fails(&["another release, demo 1.0.0"]);
    for ending in ["", ".minisig"] {
        fs::copy(
            world.path(format!("good/demo.index{ending}")),
            world.path(format!("good/other.index{ending}")),
        )
        .unwrap();
    }
    world.prepare("good/other.index").fails(&["belongs to another bundle, demo"]);
    forge(&world, "key", |index| index["valid_days"] = 9.into());
    world.prepare(INDEX).fails(&["seen before with other contents"]);
    world.holds_only(&[]);
}

#[test]
fn fast_forward_by_a_stolen_key_ends_with_its_revocation() {
    let world = World::new();
    world.keygen("root");
    world.keygen("new");
    keys(&world, "dist", &["--add", "key.pub"]).ok();
    world.publish_to("dist", "1.0.0", "key").ok();
    copy(&world, "dist", "own");
    world.hrx(&["prepare", INDEX, "--key", "root.pub", "--save"]).ok();

    world.publish_to("dist", "99.0.0", "key").ok();
    forge(&world, "key", |index| index["sequence"] = (1u64 << 50).into());
    copy(&world, "dist", "thief");
    world.hrx(&["update"]).ok().says(&["-> 99.0.0"]);

    keys(&world, "own", &["--revoke", "key.pub", "--add", "new.pub"]).ok();
    world.command("sh").args(["-c", "cp own/demo.keys* dist"]).ok();
    world.publish_to("dist", "1.0.1", "new").fails(&["whoever has that key may have written it"]);
    world.publish_to("own", "1.0.1", "new").ok();
    copy(&world, "own", "dist");
    world.hrx(&["update"]).ok().says(&["99.0.0 -> 1.0.1"]);
    world.hrx(&["doctor"]).run().says(&["demo 99.0.0 was signed by key", "revoked"]);

    // The thief can hide the key list, replace it, or skip the index, and none of that helps.
    fs::remove_file(world.path("thief/demo.keys")).unwrap();
    let manifest = format!("thief/{}", world.packed("99.0.0").name());
    for (location, key) in
        [("thief/demo.index", "root.pub"), (&manifest, "root.pub"), (&manifest, "key.pub")]
    {
        world.hrx(&["prepare", location, "--key", key]).fails(&["its publisher has revoked"]);
    }
    world.bundler(&["keys", "demo", "--in", "thief", "--root", "key.sec", "--add", "new.pub"]).ok();
    world
        .hrx(&["prepare", "thief/demo.index", "--key", "root.pub"])
        .fails(&["its publisher has revoked"]);
    world
        .publish_to("thief", "1.0.2", "new")
        .args(["--root-key", "root.pub"])
        .fails(&["not signed by the root key"]);
    keys(&world, "own", &["--add", "key.pub"]).fails(&["that is for good"]);
}

#[test]
fn a_root_key_vouches_for_a_release_that_is_installed_alone() {
    let world = World::new();
    world.keygen("root");
    keys(&world, "dist", &["--add", "key.pub"]).ok();
    let release = world.small("1.0.0");
    world.hrx(&["prepare", release.location(), "--key", "root.pub"]).ok();
    world.hrx(&["path"]).env("HRX_BUNDLE_KEY", "root.pub").ok();
}

#[test]
fn a_damaged_or_missing_delta_costs_only_time() {
    type Harm = fn(&World, &std::path::Path);
    let harms: [(Harm, usize); 4] = [
        (|_, _| {}, 10 * KIB),
        (|_, delta| flip(delta, 20), 320 * KIB),
        (|_, delta| fs::remove_file(delta).unwrap(), 320 * KIB),
        (|world, _| flip(world.hrx(&["path"]).ok().path().join("data"), 9), 320 * KIB),
    ];
    for (harm, most) in harms {
        let world = World::new();
        world.publish_to("dist", "1.0.0", "key").ok();
        world.prepare(INDEX).ok();
        let (old, new) = (world.packed("1.0.0"), world.packed("1.0.1"));
        world.publish_to("dist", "1.0.1", "key").args(["--delta-from", old.location()]).ok();
        let delta = world.names("dist").into_iter().find(|name| name.contains(".from-")).unwrap();
        let script = r#"zstd -qd "$1" -o old.tar; zstd -qd --patch-from old.tar "dist/$3" -o new.tar; zstd -qdc "$2" | cmp - new.tar"#;
        world
            .command("sh")
            .args(["-ec", script, "sh"])
            .args([old.archive(), new.archive()])
            .arg(&delta)
            .ok();

        harm(&world, &world.path("dist").join(delta));
        let server = Server::honest(&world);
        let installed = world.prepare(&format!("{}/demo.index", server.base)).ok().path();
        world.command("diff").args(["-r", "stage-1.0.1"]).arg(installed).ok();
        assert!(server.sent() < most, "{}", server.sent());
    }
}

#[test]
fn check_writes_nothing() {
    let world = World::new();
    world.publish_to("dist", "1.0.0", "key").ok();
    world.prepare(INDEX).arg("--save").ok();
    world.publish_to("dist", "1.1.0", "key").ok();
    let files = || world.command("find").args([".", "-printf", "%p %T@\n"]).ok().stdout;
    let before = files();
    let report = world.hrx(&["update", "--check", "--json"]).run().exits(100).json();
    assert_eq!((&report["news"], &report["bundles"][0]["to"]), (&true.into(), &"1.1.0".into()));
    assert_eq!(files(), before);
}

#[test]
fn one_pin_serves_every_platform_and_a_manifests_pin_moves_to_its_index() {
    let world = World::new();
    world.publish_to("dist", "1.0.0", "key").ok();
    world.prepare(&format!("dist/{}", world.packed("1.0.0").name())).arg("--save").ok();
    let other = world.packed("1.0.0");
    world.edit(&other, |manifest| {
        manifest["platform"] = "riscv64-linux".into();
    });
    world.bundler(&["publish", other.location(), "--to", "dist", "--secret", "key.sec"]).ok();
    world.hrx(&["update"]).ok().says(&["now published for riscv64-linux"]);
    let pin = fs::read_to_string(world.path("hrx.toml")).unwrap();
    assert!(pin.contains(&format!("sha256.riscv64-linux = \"{}\"", other.digest())), "{pin}");
    assert!(pin.contains("index = \"dist/demo.index\"") && !pin.contains("manifest"), "{pin}");
}

#[test]
fn an_old_mirror_hides_no_news_and_still_carries_the_files() {
    let world = World::new();
    world.publish_to("dist", "1.0.0", "key").ok();
    let server = Server::honest(&world);
    let index = format!("{}/demo.index", server.base);
    world.hrx(&["download", &index, "--key", "key.pub", "--out", "mirror"]).ok();
    let sent = server.sent();
    world.prepare(&index).arg("--save").env("HRX_MIRROR", "mirror").ok();
    assert!(server.sent() - sent < 4 * KIB);
    world.publish_to("dist", "1.0.1", "key").ok();
    world.hrx(&["update", "--check"]).env("HRX_MIRROR", "mirror").run().exits(100);
}

#[test]
fn a_pin_keeps_its_channel_and_an_index_raises_the_floor() {
    let world = World::new();
    for version in ["1.0.0", "1.0.1"] {
        world.publish_to("dist", version, "key").ok();
    }
    world.prepare(INDEX).ok();
    world.prepare(&format!("dist/{}", world.packed("1.0.0").name())).fails(&["--allow-downgrade"]);
    world.publish_to("dist", "1.1.0", "key").args(["--channel", "beta"]).ok();
    world.prepare(INDEX).args(["--channel", "beta", "--save"]).ok();
    world.prepare("dist").arg("--save").ok().says(&["demo 1.1.0"]);

    // A format 1 pin need not state its version.
    let beta = world.packed("1.1.0");
    let (name, digest) = (beta.name(), beta.digest());
    world.write("hrx.toml", format!("# why\nmanifest = 'dist/{name}' # here\nsha256 = '{digest}'"));
    world.hrx(&["update", "--key", "key.pub"]).ok().says(&["stays at"]);
    let pin = fs::read_to_string(world.path("hrx.toml")).unwrap();
    assert!(pin.contains("# why\nindex = \"dist/demo.index\" # here"), "{pin}");
}

#[test]
fn a_withdrawal_reaches_a_manifests_pin_and_the_users_of_the_system_store() {
    let world = World::new();
    world.publish_to("dist", "1.0.0", "key").ok();
    world.prepare(&format!("dist/{}", world.packed("1.0.0").name())).arg("--save").ok();
    withdraw(&world, "dist", "1.0.0").ok();
    world.hrx(&["prepare", "--system"]).ok().says(&["it miscompiles"]);
    world.hrx(&["doctor"]).env("HRX_CONFIG_DIR", "other").run().says(&["it miscompiles"]);
    let report = world.hrx(&["update", "--check", "--json"]).run().exits(1).json();
    assert!(report["bundles"][0]["error"].as_str().unwrap().contains("stable"));
}
