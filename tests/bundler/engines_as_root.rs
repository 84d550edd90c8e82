//! bubblewrap, podman and Docker side by side. Only root can start a private Docker daemon.

use std::ffi::OsString;
use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use hrx_test_support::{Ran, Run, built};
use rustix::process::{Pid, Signal, kill_process_group};

use crate::engines::with_only;
use crate::fixture::{Ended, Project, has, toolchain};
use crate::services::{Daemon, Server, podman_settings, wait_until};

const ENGINES: [&str; 3] = ["bwrap", "podman", "docker"];
/// An id that owns nothing.
const USER: u32 = 54321;

/// A private Docker daemon and podman store, and the variables that lead to them.
fn start_engines(project: &Project) -> (Daemon, Vec<(&'static str, OsString)>) {
    let (daemon, host) = Daemon::docker(project);
    let podman = podman_settings(project, "podman").map(|(name, path)| (name, path.into()));
    (daemon, podman.into_iter().chain([("DOCKER_HOST", host.into())]).collect())
}

#[test]
fn every_engine_user_directory_time_zone_and_job_count_gives_one_manifest() {
    let project = Project::new();
    let (_daemon, settings) = start_engines(&project);
    // The ordinary user unpacks an image of its own, from a store that it can only read.
    fs::create_dir_all(project.path("store/sha256")).unwrap();
    for (_, file) in toolchain() {
        fs::copy(&file, project.path("store/sha256").join(file.file_name().unwrap())).unwrap();
    }
    fs::copy(built("hrx-bundle"), project.path("hrx-bundle")).unwrap();
    let rootless = podman_settings(&project, "user/podman");
    project.sh(&format!("chmod 755 .; chmod -R a+rX store apt; chown {USER} docker.sock; chown -R {USER}:{USER} user"));

    let places = ["a", "with space", "ünï,cödé", "deep/er/still", "it's", "$HOME"];
    let zones = [
        "UTC",
        "Asia/Kolkata",
        "America/Los_Angeles",
        "Pacific/Chatham",
        "Europe/Berlin",
        "Etc/GMT+12",
    ];
    let mut manifests = Vec::new();
    for (row, (place, zone)) in places.into_iter().zip(zones).enumerate() {
        let (engine, user, jobs, umask) =
            (ENGINES[row % 3], if row < 3 { 0 } else { USER }, row + 1, ["022", "077"][row % 2]);
        let directory = project.path(if user == 0 { "root" } else { "user" }).join(place);
        let copy = "mkdir -p \"$0\"; cp -r recipe.toml image.* LICENSE patches answer greeter \"$0\"; chown -R \"$1:$1\" \"$0\"";
        project.program("sh").args(["-euc", copy]).arg(&directory).arg(user.to_string()).run().ok();

        let script = format!(
            "umask {umask}; \"$0\" build recipe.toml --out stage --no-cache --engine {engine} --jobs {jobs} >&2; \"$0\" pack stage --out dist"
        );
        let mut command = project.program("sh");
        command
            .args(["-euc", &script])
            .arg(project.path("hrx-bundle"))
            .current_dir(&directory)
            .envs(settings.clone());
        command.env("TZ", zone).env("HRX_INPUT_STORE", project.path("store"));
        if user != 0 {
            command
                .uid(user)
                .gid(user)
                .envs(rootless.clone())
                .env("HOME", project.path("user"))
                .env("HRX_BUILD_DIR", project.path("user/my cache, too"));
        }
        let ran = command.run();
        // Rootless podman leaves a process that holds its namespace.
        let pause = fs::read_to_string(project.path("user/podman/libpod/tmp/pause.pid"))
            .ok()
            .filter(|_| engine == "podman" && user != 0);
        if let Some(pid) = pause.and_then(|pid| Pid::from_raw(pid.trim().parse().ok()?)) {
            rustix::process::kill_process(pid, Signal::KILL).unwrap();
        }
        has(
            &ran.stderr,
            &[
                &format!("Building answer with {engine}"),
                &format!("Building greeter with {engine}"),
            ],
        );
        manifests.push(project.digest(directory.join(ran.ok())));
    }
    assert!(manifests.iter().all(|digest| *digest == manifests[0]), "{manifests:#?}");
}

#[test]
fn every_engine_shows_a_step_the_same_empty_world() {
    let project = Project::new();
    let (_daemon, settings) = start_engines(&project);
    let server = Server::files(project.path("greeter"));
    let script = format!(
        "exec >\"$OUT/seen\"; env | sort; umask; uname -n; stat -c %Y greeter.c; cut -s -d: -f1 /proc/net/dev | tr -d ' '
        touch /usr/new /new 2>/dev/null || echo read-only
        test -e '{}' || echo no host files
        bash -c ': </dev/tcp/{}' 2>/dev/null || echo no network",
        project.path("recipe.toml").display(),
        server.url["http://".len()..].replace(':', "/"),
    );
    project.only_step(&script, "");
    let expected = "DEPS=/hrx-build/deps\nHOME=/hrx-build/home\nJOBS=3\nLC_ALL=C.UTF-8\nOUT=/hrx-build/out\n\
        PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin\nPWD=/hrx-build/src\nPYTHONHASHSEED=0\n\
        SEEDS=/hrx-build/seeds\nSOURCE_DATE_EPOCH=315532800\nTAR_OPTIONS=--no-same-owner\nTZ=UTC\nUSER=root\n\
        0022\nhrx-build\n315532800\nlo\nread-only\nno host files\nno network\n";
    for engine in ENGINES {
        let mut build = project.command(&format!(
            "build recipe.toml --out stage --no-cache --jobs 3 --engine {engine}"
        ));
        build.envs(settings.clone()).env("CFLAGS", "-O0").env("http_proxy", &server.url).run().ok();
        assert_eq!(project.read("stage/seen"), expected, "{engine}");
    }
    assert_eq!(server.requests(), [""; 0]);
}

#[test]
fn ctrl_c_leaves_no_container_running() {
    let project = Project::new();
    let (_daemon, settings) = start_engines(&project);
    let seconds = format!("600.{}", std::process::id());
    project.only_step(&format!("trap '' INT TERM; sleep {seconds}"), "");
    let sleeping = || {
        let command_line = format!("sleep\0{seconds}\0");
        fs::read_dir("/proc").unwrap().flatten().any(|process| {
            fs::read(process.path().join("cmdline"))
                .is_ok_and(|line| line == command_line.as_bytes())
        })
    };
    for engine in ENGINES {
        let mut command =
            project.command(&format!("build recipe.toml --out stage --engine {engine}"));
        let mut build =
            command.envs(settings.clone()).process_group(0).stderr(Stdio::piped()).spawn().unwrap();
        wait_until("the step runs", || sleeping() || build.try_wait().unwrap().is_some());
        let _ = kill_process_group(Pid::from_child(&build), Signal::INT);
        Ran::from(build.wait_with_output().unwrap()).fails(&["interrupted"]);
        wait_until("the step has gone", || !sleeping());
        if engine != "bwrap" {
            assert_eq!(
                project
                    .program(engine)
                    .args(["ps", "--all", "--quiet"])
                    .envs(settings.clone())
                    .run()
                    .ok(),
                ""
            );
        }
    }
}

#[test]
fn docker_is_detected_where_it_is_the_only_engine() {
    let project = Project::new();
    let (_daemon, host) = Daemon::docker(&project);
    let detected = with_only(&project, &["docker"], "").env("DOCKER_HOST", host).run();
    has(&detected.stderr, &["Building answer with docker"]);
    detected.ok();
}
