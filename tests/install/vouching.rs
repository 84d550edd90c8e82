//! Every way to choose a bundle, paired with everything that can vouch for it.

use std::fs;

use hrx::{Error, Pin, Request};
use hrx_test_support::server::Server;
use hrx_test_support::{Run, World};

use crate::samples::Samples;

#[test]
fn a_key_or_digest_that_is_given_to_the_command_is_always_checked() {
    let world = World::new();
    world.keygen("other");
    world.publish_to("dist", "1.0.0", "key").ok();
    let (release, base) = (world.packed("1.0.0"), Server::honest(&world).base);
    let (digest, wrong) = (release.digest(), hrx::Digest::of("").to_string());
    let locations = [
        format!("dist/{}", release.name()),
        format!("{base}/{}", release.name()),
        "dist".into(),
        format!("{base}/demo.index"),
    ];
    for location in &locations {
        world.prepare(location).ok();
    }
    let mut choices: Vec<(Vec<&str>, Option<&str>)> = vec![(vec![], None)];
    choices.extend(["demo", "demo@1.0.0", &digest].map(|name| (vec!["--bundle", name], None)));
    choices.extend(
        locations
            .iter()
            .flat_map(|at| [(vec!["--bundle", at.as_str()], None), (vec![], Some(at.as_str()))]),
    );
    for pinned in [false, true] {
        if pinned {
            world.prepare(&locations[3]).arg("--save").ok();
        }
        for (flags, manifest) in &choices {
            let hrx = |command: &str| {
                let mut hrx = world.hrx(&[command]);
                hrx.args(flags).env("HRX_BUNDLE_MANIFEST", manifest.unwrap_or_default());
                hrx
            };
            for (key, code) in [("key.pub", 0), ("other.pub", 1)] {
                for mut command in [hrx("prepare"), hrx("path")] {
                    assert_eq!(command.env("HRX_BUNDLE_KEY", key).run().code, code, "{command:?}");
                }
                let mut both = hrx("prepare");
                assert_eq!(
                    both.args(["--key", key, "--sha256", &digest]).run().code,
                    code,
                    "{both:?}"
                );
            }
            hrx("prepare").args(["--key", "key.pub", "--sha256", &wrong]).run().exits(1);
        }
    }
}

#[test]
fn a_key_that_is_given_to_the_library_is_always_checked() {
    let world = World::new();
    let (release, other) = (world.small("1.0.0"), world.keygen("other"));
    let own = hrx::PublicKey::from_text_or_file(world.path("key.pub").to_str().unwrap()).unwrap();
    let digest = world.install(&release).digest();
    let pin: Pin =
        format!("manifest = {:?}\nsha256 = '{digest}'", release.location()).parse().unwrap();
    let named = || Request::new(&release.manifest).unwrap();
    let requests = [
        Request::from_env().unwrap(),
        Request::default().sha256(digest),
        named(),
        named().sha256(digest),
        Request::pinned(&pin),
    ];
    for request in requests.map(|request| request.settings(world.settings())) {
        for act in [Request::open, Request::prepare] {
            assert_eq!(act(&request.clone().key(own.clone())).unwrap().digest(), digest);
            let refused = act(&request.clone().key(other.clone()));
            assert!(
                matches!(refused, Err(Error::NotSigned { .. } | Error::UntrustedKey { .. })),
                "{refused:?}"
            );
        }
    }
}

#[test]
fn a_bundle_that_only_a_digest_vouched_for_is_not_a_keys() {
    let world = World::new();
    let release = world.small("1.0.0");
    fs::remove_file(release.signature()).unwrap();
    let prepare = || world.hrx(&["prepare", release.location(), "--sha256", &release.digest()]);
    prepare().ok();
    world.hrx(&["list"]).ok().says(&["by digest"]);
    world.hrx(&["path"]).env("HRX_BUNDLE_KEY", "key.pub").fails(&["is not known to be signed"]);
    prepare().args(["--key", "key.pub"]).fails(&["signature", "is missing"]);
}

#[test]
#[ignore = "another test runs it, in an environment of its making"]
fn child() {
    let pin = Pin::read("hrx.toml").unwrap();
    let key = hrx::PublicKey::from_text_or_file("key.pub").unwrap();
    let from_env = || Request::from_env().unwrap();
    let named = [
        Request::pinned(&pin),
        Request::new("dist").unwrap().key(key.clone()),
        from_env().key(key),
        from_env().sha256(pin.digest()),
    ];
    for bundle in
        named.iter().flat_map(|request| [request.open().unwrap(), request.prepare().unwrap()])
    {
        assert!(
            bundle.is_verified()
                && bundle.abi("device").is_none()
                && bundle.abi("compiler").is_none()
        );
    }
    assert!(!hrx::Bundle::resolve().unwrap().is_verified());
}

#[test]
fn the_environment_replaces_nothing_in_a_bundle_that_the_program_named() {
    let world = World::new();
    world.prepare(world.libraries().location()).arg("--save").ok();
    let local = world.library("local/libamdf.so", "int x;", &[]);
    for (name, value) in [
        ("HRX_AMDF_LIBRARY", &local),
        ("HRX_LOOM_LIBRARY", &local),
        ("HRX_RUNTIME_DIR", &world.path("local")),
    ] {
        let mut child = world.command(std::env::current_exe().unwrap());
        child
            .args(["--exact", "vouching::child", "--ignored"])
            .env(name, value)
            .ok()
            .says(&["1 passed"]);
        world.hrx(&["verify", "--bundle", "demo"]).env(name, value).ok();
    }
}
