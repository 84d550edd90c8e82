//! Homes, disks and mounts as they are in clusters and containers.

use std::fs;

use hrx_test_support::server::Server;
use hrx_test_support::{Ran, Run, World};

use crate::samples::{KIB, Samples, chmod, flip};

const PREPARE: [&str; 4] = ["prepare", "dist", "--key", "key.pub"];

#[test]
fn an_unusable_home_names_the_path_and_the_variable() {
    let world = World::new();
    world.small("1.0.0");
    let home = world.write("not-a-directory", "");
    let cache = format!("{}/.cache/hrx", home.display());
    world
        .hrx(&PREPARE)
        .env("HOME", &home)
        .env_remove("HRX_CACHE_DIR")
        .fails(&[&cache, "HRX_CACHE_DIR"]);
    world
        .hrx(&PREPARE)
        .env("HOME", &home)
        .ok()
        .says(&["this version was not recorded", "HRX_CONFIG_DIR"]);
}

#[test]
fn a_filesystem_with_no_locks_stays_correct() {
    let world = World::new();
    let release = world.small("1.0.0");
    let lockless =
        ["strace", "-f", "-o", "/dev/null", "-e", "trace=flock", "-e", "inject=flock:error=ENOLCK"];
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| world.wrapped(&lockless, &PREPARE).ok());
        }
    });
    world.wrapped(&lockless, &["gc"]).ok();
    world.wrapped(&lockless, &["verify"]).ok();
    world.holds_only(&[&release]);
}

#[test]
fn a_noexec_mount_is_named() {
    let world = World::new();
    world.libraries();
    let script = "mkdir cache; mount -t tmpfs -o noexec none cache; hrx prepare dist --key key.pub; hrx verify --load";
    let ran = world
        .with_mounts(script)
        .run()
        .exits(1)
        .says(&["warning: cannot load", "error: cannot load"]);
    assert_eq!(ran.stderr.matches("mounted noexec\nhint: set HRX_CACHE_DIR").count(), 2);
}

#[test]
fn an_overlay_can_upgrade_repair_and_collect_its_lower_layer() {
    let world = World::new();
    let (old, new) = (world.small("1.0.0"), world.small("2.0.0"));
    flip(world.prepare(old.location()).ok().path().join("large"), 0);
    world.prepare(new.location()).ok();
    world.small("3.0.0");
    let script = format!(
        "mv cache image; mkdir cache top; mount -t tmpfs none top; cp -a image top/lower; mkdir top/upper top/work
         mount -t overlay -o userxattr,lowerdir=top/lower,upperdir=top/upper,workdir=top/work none cache
         hrx prepare dist --sha256 {}; hrx verify; hrx prepare dist --key key.pub; hrx gc 0; hrx verify
         test $(ls cache/bundles-v1 | wc -l) = 1",
        old.digest()
    );
    world.with_mounts(&script).ok().says(&[
        "repairing it",
        "removed demo 2.0.0",
        "demo 3.0.0: 2 files",
    ]);
}

#[test]
fn too_little_space_is_said_before_the_download() {
    let world = World::new();
    let release = world.data("1.0.0", &[("file", 1, 3000 * KIB)]);
    let server = Server::honest(&world);
    let script = format!(
        "mkdir cache; mount -t tmpfs -o size=1m none cache; hrx prepare {} --key key.pub",
        server.url(&release)
    );
    world.with_mounts(&script).fails(&["needs 5.9 MiB", "where 1.0 MiB is free"]);
    let script = script.replace("mkdir", "mkdir -p").replace("prepare", "download --out cache");
    world.with_mounts(&script).fails(&["needs 2.9 MiB", "where 1.0 MiB is free"]);
    assert!(server.archive_requests().is_empty());
}

/// Installs an update again and again under strace with `options`, each time with a later `call`
/// failing for lack of space, and checks that nothing is lost. Gives the runs that failed.
fn fill_the_disk_at_each(call: &str, options: &[&str]) -> Vec<Ran> {
    let world = World::new();
    let (old, new) = (world.small("1.0.0"), world.small("2.0.0"));
    let by_digest = ["prepare", "dist", "--sha256", &new.digest()];
    world.prepare(old.location()).ok();
    let mut failures = Vec::new();
    for count in 1.. {
        let inject = format!("--inject=/^{call}:error=ENOSPC:when={count}");
        let strace = [&["strace", "-fo", "trace", &inject], options].concat();
        let ran = world.wrapped(&strace, &by_digest).run();
        if !fs::read_to_string(world.path("trace")).unwrap().contains("ENOSPC") {
            ran.exits(0);
            break;
        } else if ran.code != 0 {
            failures.push(ran.exits(1));
        }
        for digest in world.names("cache/bundles-v1") {
            world.hrx(&["verify", "--bundle", &digest]).ok();
        }
        world.hrx(&by_digest).ok();
        world.holds_only(&[&old, &new]);
        fs::remove_dir_all(world.path(format!("cache/bundles-v1/{}", new.digest()))).unwrap();
    }
    assert!(!failures.is_empty(), "no failed {call} stopped the install");
    failures
}

#[test]
fn a_disk_that_fills_at_any_step_loses_nothing() {
    // strace counts each thread's calls apart, so only with one thread does every step get its turn.
    let one_thread = ["--inject=/^clone:error=EAGAIN"];
    for call in ["mkdir", "write", "fsync", "rename"] {
        for failure in fill_the_disk_at_each(call, &one_thread) {
            failure.says(&["No space left", "\nhint: "]);
        }
    }
}

#[test]
fn a_disk_that_fills_under_several_threads_loses_nothing() {
    // The message is not checked, since the fault may also hit the call that prints it.
    for call in ["write", "fsync"] {
        fill_the_disk_at_each(call, &[]);
    }
}

#[test]
fn everything_is_synced_before_the_rename_and_its_parent_after() {
    for count in [3, 200] {
        let world = World::new();
        let names: Vec<String> = (0..count).map(|n| format!("dir/file{n}")).collect();
        let release = world
            .data("1.0.0", &names.iter().map(|name| (name.as_str(), 1, 10)).collect::<Vec<_>>());
        world
            .wrapped(
                &["strace", "-fyqq", "-o", "trace", "-e", "trace=fsync,syncfs,/^rename"],
                &PREPARE,
            )
            .ok();
        let trace = fs::read_to_string(world.path("trace")).unwrap();
        let (before, after) =
            trace.split_once(&format!("bundles-v1/{}\"", release.digest())).unwrap();
        let each = names.iter().map(|name| format!("/files/{name}>"));
        let mut each =
            each.chain(["/files/dir>", "/files>", "/manifest.json>", ".new>"].map(String::from));
        assert!(before.contains("syncfs(") || each.all(|path| before.contains(&path)), "{trace}");
        assert!(
            after
                .lines()
                .nth(1)
                .is_some_and(|line| line.contains("fsync(") && line.contains("/bundles-v1>")),
            "{trace}"
        );
    }
}

#[test]
fn as_root_users_of_one_group_share_a_cache() {
    let world = World::new();
    let (old, new) = (world.small("1.0.0"), world.small("2.0.0"));
    fs::create_dir(world.path("cache")).unwrap();
    std::os::unix::fs::chown(world.path("cache"), None, Some(5000)).unwrap();
    chmod(world.path("cache"), 0o2775);
    let prepare = |uid, release: &hrx_test_support::Release| {
        world.as_user(uid, &["prepare", "dist", "--sha256", &release.digest()]).ok()
    };

    flip(prepare(1001, &old).path().join("large"), 0);
    let lock = world.write(format!("cache/work-v1/{}.lock", new.digest()), "");
    std::os::unix::fs::chown(lock, Some(1001), None).unwrap();
    prepare(1002, &old).says(&["repairing it"]);
    prepare(1002, &new);
    world.as_user(1001, &["verify"]).ok().says(&["demo 2.0.0"]);
    world.as_user(1003, &["gc", "0"]).ok().says(&["removed demo 1.0.0"]);
    world.holds_only(&[&new]);
}

#[test]
fn a_pipe_or_a_lock_that_is_never_released_does_not_hang() {
    let world = World::new();
    let release = world.small("1.0.0");
    let limited = |args: &[&str]| world.wrapped(&["timeout", "60"], args);
    let root = world.prepare(release.location()).ok().path();
    let held = std::fs::File::open(root.with_file_name("manifest.json")).unwrap();
    held.lock().unwrap();
    assert_eq!(limited(&["path"]).ok().path(), root);

    std::fs::remove_dir_all(world.path("cache")).unwrap();
    std::fs::remove_file(release.archive()).unwrap();
    world.command("mkfifo").arg(release.archive()).arg("dist/a.json").ok();
    limited(&["prepare", "dist", "--sha256", &release.digest()]).fails(&[".tar.zst: it is a pipe"]);
}

#[test]
fn a_cache_whose_path_is_not_utf8_is_printed_as_it_is() {
    let world = World::new();
    world.libraries();
    let script = r#"export HRX_CACHE_DIR=$(printf 'caf\351')
        test -d "$("$0" prepare dist --key key.pub)"; test -d "$("$0" path)"; "$0" verify --load"#;
    world.wrapped(&["sh", "-ec", script], &[]).ok().says(&["libtop.so"]);
}

#[test]
fn as_root_a_closed_directory_is_not_called_empty() {
    let world = World::new();
    world.prepare(world.small("1.0.0").location()).ok();
    ["cache", "dist"].iter().for_each(|dir| chmod(world.path(dir), 0o700));
    for (args, code) in
        [(&["path"][..], 1), (&["list"], 0), (&["gc"], 1), (&["prepare", "dist"], 1)]
    {
        world.as_user(1234, args).run().exits(code).says(&["Permission denied"]);
    }
}
