//! Locking and fetching images, against a signed apt archive and a registry on loopback.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Mutex;

use hrx::Digest;
use hrx_test_support::Run;
use serde_json::json;

use crate::fixture::{Ended, Project, has, toolchain};
use crate::services::{Daemon, Server, podman_settings};

/// Makes `www/standin`, a signed archive in which `tool` depends on `tool-data` and `libc6`, and
/// makes the project's image `tool` from it, on top of `base` if that is given.
fn publish_archive(project: &Project, base: Option<&str>) -> Server {
    for (name, depends, file) in [
        ("tool", "Depends: tool-data, libc6\n", "bin/tool"),
        ("tool-data", "", "share/tool/data"),
        ("libc6", "", "share/not-libc"),
    ] {
        project.write(&format!("{name}/DEBIAN/control"), format!("Package: {name}\nVersion: 1:2.0+b1\nArchitecture: amd64\n{depends}Maintainer: none\nDescription: test\n"));
        project.write(
            &format!("{name}/usr/{file}"),
            "#!/bin/sh\nread -r line </usr/share/tool/data; echo \"packaged $line\"\n",
        );
    }
    project.sh(r#"chmod +x tool/usr/bin/tool; chmod 755 */DEBIAN; mkdir -p -m 700 home home/.gnupg
        root=www/standin; lists=$root/dists/stable/main/binary-amd64; mkdir -p $root/pool $lists
        for name in tool tool-data libc6; do
            deb=pool/${name}_2.0+b1.deb
            dpkg-deb -Zzstd --root-owner-group --build $name $root/$deb >/dev/null
            dpkg-deb --field $root/$deb
            printf 'Filename: %s\nSize: %s\nSHA256: %.64s\n\n' $deb "$(wc -c <$root/$deb)" "$(sha256sum $root/$deb)"
        done >$lists/Packages
        printf 'Origin: Standin\nSuite: stable\nDate: Fri, 31 Jan 2025  9:00:00 UTC\nArchitectures: amd64\nComponents: main\nSHA256:\n %.64s %s %s\n' \
            "$(sha256sum $lists/Packages)" "$(wc -c <$lists/Packages)" main/binary-amd64/Packages >Release
        trap 'gpgconf --kill all' EXIT
        gpg -q --batch --passphrase '' --quick-generate-key archive ed25519
        gpg --export >keys.gpg
        gpg -q --clearsign -o $root/dists/stable/InRelease Release"#);
    let server = Server::files(project.path("www"));
    let base = base.map(|base| format!("base = \"{base}\"\n")).unwrap_or_default();
    let snapshot = format!("snapshot = \"{}/snapshot\"\n", server.url);
    project.write("image.toml", format!("schema = 1\n{base}{snapshot}distribution = \"standin\"\nsuites = [\"stable\"]\nkeyring = \"keys.gpg\"\npackages = [\"tool\"]\n"));
    project.write("apt/sources.list", format!("deb {}/standin stable main\n", server.url));
    server
}

fn locked_packages(project: &Project) -> Vec<String> {
    let lock: toml::Table = project.read("image.lock").parse().unwrap();
    lock["package"]
        .as_array()
        .unwrap()
        .iter()
        .map(|package| package["name"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn packages_come_from_apts_mirror_the_public_one_and_then_the_snapshot_service() {
    let project = Project::bare();
    let server = publish_archive(&project, None);
    project.run("lock recipe.toml").ok();
    assert_eq!(locked_packages(&project), ["libc6", "tool", "tool-data"]);
    has(
        &project.read("image.lock"),
        &[
            "version = \"1:2.0+b1\"",
            &project.digest("www/standin/pool/tool_2.0+b1.deb").to_string(),
        ],
    );
    assert_eq!(
        project.run("lock recipe.toml --update").ok(),
        "",
        "the same archive gives the same lock"
    );

    // The mirror has dropped one package and serves other bytes for another.
    project.sh("mkdir www/snapshot; cp -r www/standin www/snapshot/20250201T090000Z
        rm www/standin/pool/tool_*; echo changed >www/standin/pool/tool-data_2.0+b1.deb");
    server.requests();
    project.run("fetch recipe.toml").ok();
    let mut requests = server.requests();
    requests.sort();
    let (old, own) = ("/snapshot/20250201T090000Z", "/standin");
    let expected =
        [(old, "tool-data"), (old, "tool"), (own, "libc6"), (own, "tool-data"), (own, "tool")];
    assert_eq!(requests, expected.map(|(root, name)| format!("{root}/pool/{name}_2.0+b1.deb")));

    // A machine of another distribution has only the snapshot service, unless it is given a mirror.
    project.write("apt/sources.list", format!("deb {}/other stable main\n", server.url));
    let fetched = project.run("fetch recipe.toml --store second");
    has(&fetched.stderr, &["name no mirror of standin", "HRX_APT_MIRROR"]);
    fetched.ok();
    assert!(server.requests().iter().all(|path| path.starts_with(old)));

    // Where the image names the distribution's public mirror, that comes first.
    project.append("image.toml", &format!("mirror = \"{}/public\"", server.url));
    project.sh(&format!("cp -r www{old} www/public; rm www/public/pool/tool_*"));
    project.run("fetch recipe.toml --store public").ok();
    let mut requests = server.requests();
    requests.sort();
    let expected =
        [("/public", "libc6"), ("/public", "tool-data"), ("/public", "tool"), (old, "tool")];
    assert_eq!(requests, expected.map(|(root, name)| format!("{root}/pool/{name}_2.0+b1.deb")));

    project.sh("rm -r www/snapshot");
    let mirror = server.url.replace("://", "://user:secret@") + own;
    let failed =
        project.command("fetch recipe.toml --store third").env("HRX_APT_MIRROR", mirror).run();
    assert!(!failed.fails(&["cannot fetch the package tool", own, old]).stderr.contains("secret"));
}

#[test]
fn an_archive_that_fails_its_signature_or_lacks_a_package_gives_no_lock() {
    let project = Project::bare();
    let _server = publish_archive(&project, None);
    fs::remove_file(project.path("image.lock")).unwrap();
    project.edit("image.toml", "\"tool\"", "\"too.\"");
    project.run("lock recipe.toml").fails(&["apt cannot resolve the packages", "too."]);
    project.edit("image.toml", "\"too.\"", "\"tool\"");
    project.edit("www/standin/dists/stable/InRelease", "Origin: Standin", "Origin: Altered");
    project.run("lock recipe.toml").fails(&["apt cannot read the archive's lists", "signature"]);
    assert!(!project.path("image.lock").exists());
}

#[test]
fn a_base_image_is_pulled_by_digest_and_gets_locked_packages_on_top_as_root() {
    let project = Project::bare();
    for (_, deb) in
        toolchain().iter().filter(|(name, _)| ["libc6", "dash", "coreutils"].contains(&&**name))
    {
        project.program("dpkg-deb").arg("-x").arg(deb).arg("base").run().ok();
    }
    project.write(
        "base/var/lib/dpkg/status",
        "Package: libc6\nStatus: install ok installed\nVersion: 1:2.0+b1\nArchitecture: amd64\n",
    );
    project.write("base/usr/share/motto", "from the base\n");
    let (registry, address) = Daemon::registry(&project);
    let push = format!(
        "tar -C base -cf base.tar .; podman import -q base.tar localhost/base:1
        podman push -q --tls-verify=false --digestfile digest localhost/base:1 {address}/standin/base:1"
    );
    project
        .program("sh")
        .args(["-euc", &push])
        .envs(podman_settings(&project, "podman"))
        .run()
        .ok();
    let pinned = format!("{address}/standin/base@{}", project.read("digest"));

    let _server = publish_archive(&project, Some(&format!("{address}/standin/base:1")));
    project.only_step(
        "tool >\"$OUT/said\"; read -r motto </usr/share/motto; echo \"$motto\" >>\"$OUT/said\"",
        "",
    );
    project.run("lock recipe.toml").ok();
    has(&project.read("image.lock"), &[&pinned]);

    project.edit("image.toml", &format!("{address}/standin/base:1"), &pinned);
    project.run("lock recipe.toml").ok();
    assert_eq!(locked_packages(&project), ["tool", "tool-data"], "the base has libc6 already");
    project.run("fetch recipe.toml --store usb").ok();

    drop(registry);
    project.command("build recipe.toml --out stage --store usb").env("HRX_OFFLINE", "1").run().ok();
    assert_eq!(project.read("stage/said"), "packaged #!/bin/sh\nfrom the base\n");
    has(
        &project.read("stage/share/hrx/provenance.intoto.json"),
        &[&project.read("digest")["sha256:".len()..]],
    );
    project.run("fetch recipe.toml --store empty").fails(&["cannot fetch layer 1 of", &address]);
}

#[test]
fn an_index_behind_an_anonymous_token_leads_to_this_architectures_layers() {
    let project = Project::bare();
    project.sh("tar -czf layer greeter");
    let descriptor = |bytes: &[u8], architecture| json!({ "digest": format!("sha256:{}", Digest::of(bytes)), "size": bytes.len(), "platform": { "os": "linux", "architecture": architecture } });
    let layer = fs::read(project.path("layer")).unwrap();
    let manifest = json!({ "layers": [descriptor(&layer, "")] }).to_string().into_bytes();
    let index =
        json!({ "manifests": [descriptor(b"other", "arm64"), descriptor(&manifest, "amd64")] })
            .to_string()
            .into_bytes();
    let (base, blobs) = (Digest::of(&index), [index, manifest, layer]);

    let issuer = Server::with(|_, _| ("200 OK".into(), br#"{"token":"granted"}"#.to_vec()));
    let challenge = format!(
        "401 Unauthorized\r\nWWW-Authenticate: Bearer realm=\"{}/token\",service=\"s\",scope=\"pull\"",
        issuer.url
    );
    let asked = Mutex::new(BTreeSet::new());
    let registry = Server::with(move |path, head| {
        match blobs.iter().find(|blob| path.ends_with(&Digest::of(blob).to_string())) {
            _ if !head.contains("Bearer granted") => (challenge.clone(), Vec::new()),
            // As Docker Hub may, it turns the first request for each thing away.
            _ if asked.lock().unwrap().insert(path.to_owned()) => {
                ("429 Too Many Requests\r\nRetry-After: 0".into(), Vec::new())
            }
            found => ("200 OK".into(), found.unwrap_or(&blobs[0]).clone()),
        }
    });
    let name = format!("{}/base@sha256:{base}", &registry.url["http://".len()..]);
    let _server = publish_archive(&project, Some(&name));
    project.run("lock recipe.toml").ok();
    has(&project.read("image.lock"), &[&name, &project.digest("layer").to_string()]);
    assert_eq!(issuer.requests()[0], "/token?service=s&scope=pull");
    let layer = project.digest("layer").to_string();
    assert!(registry.requests().iter().filter(|path| path.ends_with(&layer)).count() >= 2);

    // The registry answers with bytes that are not the digest's.
    project.edit("image.toml", &base.to_string(), &"2".repeat(64));
    project
        .run("lock recipe.toml")
        .fails(&[&format!("expected: {}", "2".repeat(64)), &format!("received: {base}")]);
}

#[test]
fn the_hosts_processor_variants_do_not_reach_apt_and_a_plus_is_escaped() {
    let project = Project::bare();
    let server = publish_archive(&project, None);
    // This machine's apt may be too old to heed the setting, so it is asked what it was told.
    project.append("apt/apt.conf", "APT::Architecture-Variants { \"amd64v3\"; };\n");
    project.write(
        "bin/apt-get",
        "#!/bin/sh\nfor word; do [ \"$last\" != -c ] || apt-config -c \"$word\" dump >told; last=$word; done\nexec /usr/bin/apt-get \"$@\"\n",
    );
    project.sh("chmod +x bin/apt-get");
    let path = format!("{}:/usr/bin:/bin", project.path("bin").display());
    project.command("lock recipe.toml").env("PATH", path).ok();
    let told = project.read("told");
    assert!(told.contains("APT::Architecture-Variants \"\";") && !told.contains("amd64v3"));

    // As Amazon S3 does, this server finds no file whose plus sign came unescaped.
    let root = project.path("www/standin");
    let s3 = Server::with(move |path, head| match head.lines().next().unwrap().contains('+') {
        true => ("404 Not Found".into(), Vec::new()),
        false => ("200 OK".into(), fs::read(root.join(&path[1..])).unwrap()),
    });
    server.requests();
    project.command("fetch recipe.toml").env("HRX_APT_MIRROR", &s3.url).ok();
    assert_eq!(server.requests(), [""; 0]);
}
