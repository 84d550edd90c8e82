//! Installs that are killed, and installs that race.

use std::fs;
use std::process::Stdio;
use std::time::{Duration, Instant};

use hrx::Request;
use hrx_test_support::server::Server;
use hrx_test_support::{Ran, Run, World, noise};

use crate::samples::{KIB, Samples};

#[test]
fn two_hundred_killed_installs_leave_nothing_half_made_and_lose_nothing() {
    let world = World::new();
    let release = |version, seed| {
        world.data(version, &[("a", 1, 300 * KIB), ("b/c", seed, 900 * KIB), ("b/d", seed, 99)])
    };
    let (old, new) = (release("1.0.0", 2), release("2.0.0", 3));
    let sources = [new.location().to_owned(), Server::honest(&world).url(&new)];
    let is_whole = |release: &hrx_test_support::Release| {
        Request::new(&release.manifest)
            .unwrap()
            .settings(world.settings().always_hash())
            .open()
            .is_ok()
    };
    // The moments are drawn from a span that follows how long an install takes on this machine.
    let (mut span, mut killed, mut caught_at_work) = (Duration::from_millis(20), 0, 0);
    for (round, chance) in noise(7, 5000).into_iter().enumerate() {
        let is_upgrade = round % 4 != 0;
        match is_upgrade {
            true => _ = world.hrx(&["prepare", "dist", "--sha256", &old.digest()]).ok(),
            false => _ = fs::remove_dir_all(world.path("cache")),
        }
        let mut install = world
            .prepare(&sources[round / 4 % 2])
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let start = Instant::now();
        std::thread::sleep(span * u32::from(chance) / 255);
        install.kill().unwrap();
        match install.wait().unwrap().code() {
            None => (killed, span) = (killed + 1, span.mul_f32(1.03)),
            code => {
                assert_eq!(code, Some(0));
                span = span.min(start.elapsed().mul_f32(1.2));
            }
        }
        caught_at_work +=
            usize::from(world.names("cache/work-v1").iter().any(|name| name.ends_with(".new")));
        assert_eq!(is_whole(&old), is_upgrade);
        assert_eq!(is_whole(&new), world.names("cache/bundles-v1").contains(&new.digest()));
        if is_upgrade {
            world.hrx(&["path"]).ok();
        }

        world.prepare(&sources[0]).ok();
        assert_eq!(world.names("cache/work-v1"), [""; 0]);
        fs::remove_dir_all(world.path(format!("cache/bundles-v1/{}", new.digest()))).unwrap();
        if killed == 200 {
            break;
        }
    }
    assert!(killed == 200 && caught_at_work > 10, "{killed} killed, {caught_at_work} at work");
}

#[test]
fn sixty_four_first_runs_download_once() {
    let world = World::new();
    let release = world.small("1.0.0");
    let server = Server::start(&world, |seen, _, _| {
        if seen.is_archive() {
            std::thread::sleep(Duration::from_secs(3));
        }
    });
    let start = |_| {
        world
            .prepare(&server.url(&release))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let children: Vec<_> = (0..64).map(start).collect();
    let runs: Vec<Ran> = children
        .into_iter()
        .map(|child| Ran::from(child.wait_with_output().unwrap()).exits(0))
        .collect();
    for ran in &runs {
        assert_eq!(ran.path(), runs[0].path());
        assert!(!ran.mentions("warning"), "{}", ran.stderr);
    }
    assert!(
        runs.iter()
            .any(|ran| ran.mentions("waiting for another process that is installing demo 1.0.0"))
    );
    assert_eq!(server.archive_requests().len(), 1);
    world.holds_only(&[&release]);
}

#[test]
fn a_trust_store_that_appears_while_it_is_read_is_not_called_missing() {
    let world = World::new();
    let release = world.small("1.0.0");
    let store = format!("--trace-path={}", world.path("home/.config/hrx/trust.json").display());
    let paused = ["strace", "-fo", "trace", &store, "--inject=all:delay_exit=2s:when=1"];
    let mut slow = world.wrapped(&paused, &["prepare", release.location(), "--key", "key.pub"]);
    let has_looked =
        || fs::read_to_string(world.path("trace")).is_ok_and(|trace| trace.contains("ENOENT"));
    std::thread::scope(|scope| {
        let slow = scope.spawn(move || slow.ok());
        while !has_looked() && !slow.is_finished() {
            std::thread::sleep(Duration::from_millis(10));
        }
        world.prepare(release.location()).ok();
        let ran = slow.join().unwrap();
        assert!(has_looked() && !ran.mentions("warning"), "{}", ran.stderr);
    });
}
