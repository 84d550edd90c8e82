//! Every wait ends, or explains itself.

use std::process::Stdio;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hrx::Request;
use hrx_test_support::server::{Server, Then};
use hrx_test_support::{Run, World};
use rustix::process::{Pid, Signal, kill_process};

use crate::samples::{KIB, Samples};

#[test]
fn a_mirror_that_drips_gives_way() {
    let world = World::new();
    let release = world.small("1.0.0");
    let dripping = Server::start(&world, |_, _, reply| {
        (reply.pace, reply.piece) = (Duration::from_millis(200), 1)
    });
    let settings = [("HRX_HTTP_TIMEOUT", "2"), ("HRX_MIRROR", &dripping.base)];
    world
        .prepare(&Server::honest(&world).url(&release))
        .envs(settings)
        .ok()
        .says(&["less than 16 KiB arrived in 2 s"]);
}

#[test]
fn a_stopped_holder_of_a_lock_is_not_waited_for() {
    let world = World::new();
    let release = world.small("1.0.0");
    let stalled = Server::start(&world, |seen, _, reply| {
        reply.cut = seen.is_archive().then_some((0, Then::Stall))
    });
    let download = |server: &Server| {
        world.hrx(&["download", &server.url(&release), "--key", "key.pub", "--out", "usb"])
    };
    let mut holders = [world.prepare(&stalled.url(&release)), download(&stalled)]
        .map(|mut command| command.stderr(Stdio::null()).spawn().unwrap());
    while stalled.archive_requests().len() < 2 {
        std::thread::sleep(Duration::from_millis(20));
    }
    holders.iter().for_each(|holder| kill_process(Pid::from_child(holder), Signal::STOP).unwrap());
    let honest = Server::honest(&world);
    std::thread::scope(|scope| {
        scope.spawn(|| download(&honest).fails(&["no sign of life", "Ctrl-Z"]));
        world
            .prepare(&honest.url(&release))
            .ok()
            .says(&["waiting for another process", "without waiting any longer"]);
    });
    for holder in &mut holders {
        holder.kill().and_then(|()| holder.wait()).unwrap();
    }
}

#[test]
fn a_panic_in_a_listener_ends_the_install_and_frees_its_lock() {
    let world = World::new();
    let release = world.data("1.0.0", &[("large", 1, 20_000 * KIB)]);
    let request = Request::new(&release.manifest)
        .unwrap()
        .sha256(release.digest().parse().unwrap())
        .settings(world.settings());
    for fatal in [0, 5, 30, 60] {
        let calls = AtomicUsize::new(0);
        let panicking = request
            .clone()
            .on_event(move |_| assert!(calls.fetch_add(1, Ordering::SeqCst) != fatal));
        assert!(std::thread::spawn(move || panicking.prepare()).join().is_err());
        world.holds_only(&[]);
    }
    request.prepare().unwrap();
}

#[test]
fn gc_does_not_take_a_bundle_between_its_rename_and_its_use() {
    let world = World::new();
    let release = world.small("1.0.0");
    let slow_disk = ["strace", "-fo/dev/null", "--trace=fsync", "--inject=fsync:delay_exit=300000"];
    let mut prepare =
        world.wrapped(&slow_disk, &["prepare", release.location(), "--key", "key.pub"]);
    std::thread::scope(|scope| {
        let preparing = scope.spawn(move || prepare.ok());
        while !preparing.is_finished() {
            world.hrx(&["gc", "0"]).ok();
        }
    });
    world.holds_only(&[&release]);
}
