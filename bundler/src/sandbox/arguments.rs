//! The one place that spells a sandbox for each engine. Nothing here touches the machine.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use super::{Engine, EngineKind, HOSTNAME, Job, Layout, SandboxError, WORK};

#[derive(Default)]
struct Arguments(Vec<OsString>);

impl Arguments {
    fn add<S: AsRef<OsStr>>(&mut self, words: impl IntoIterator<Item = S>) {
        self.0.extend(words.into_iter().map(|word| word.as_ref().to_owned()));
    }
}

/// The arguments that make `engine` run `job`. `container` names it, and `work` and `tmp` are the
/// only directories that it can write.
pub fn arguments(
    engine: &Engine,
    layout: &Layout,
    [work, tmp]: [&Path; 2],
    job: &Job,
    container: &str,
) -> Result<Vec<OsString>, SandboxError> {
    let read_only = layout.mounts.iter().map(|(host, inside)| (&**host, &**inside, false));
    let mounts = read_only.chain([(work, Path::new(WORK), true), (tmp, Path::new("/tmp"), true)]);
    let mut line = Arguments::default();
    if engine.kind == EngineKind::Bwrap {
        line.add([
            "--unshare-all",
            "--unshare-user",
            "--uid",
            "0",
            "--gid",
            "0",
            "--cap-drop",
            "ALL",
        ]);
        line.add(["--hostname", HOSTNAME, "--die-with-parent", "--clearenv"]);
        // A new session keeps a step from the user's terminal, which a shell is meant to have.
        line.add((!job.interactive).then_some("--new-session"));
        for (name, value) in &job.engine_env {
            line.add(["--setenv", name, value]);
        }
        for (host, inside, writable) in mounts {
            line.add([Path::new(if writable { "--bind" } else { "--ro-bind" }), host, inside]);
        }
        for (inside, target) in &layout.links {
            line.add([Path::new("--symlink"), target, inside]);
        }
        line.add([
            "--proc",
            "/proc",
            "--dev",
            "/dev",
            "--remount-ro",
            "/",
            "--chdir",
            job.directory,
            "--",
        ]);
    } else {
        line.add([
            "run",
            "--rm",
            "--name",
            container,
            "--pull=never",
            "--log-driver=none",
            "--network=none",
            "--read-only",
        ]);
        line.add([
            "--cap-drop=ALL",
            "--security-opt=no-new-privileges",
            "--security-opt=label=disable",
        ]);
        line.add(["--user", &engine.user, "--hostname", HOSTNAME, "--workdir", job.directory]);
        if engine.kind == EngineKind::Podman {
            let [files, processes] = engine.ulimits;
            line.add(["--read-only-tmpfs=false", "--http-proxy=false", "--no-hosts"]);
            line.add([
                format!("--ulimit=nofile={files}:{files}"),
                format!("--ulimit=nproc={processes}:{processes}"),
            ]);
        }
        line.add(job.interactive.then_some("--interactive"));
        line.add(job.terminal.then_some("--tty"));
        for (name, value) in &job.engine_env {
            line.add([format!("--env={name}={value}")]);
        }
        for (host, inside, writable) in mounts {
            if host.as_os_str().as_encoded_bytes().contains(&b':') {
                return Err(SandboxError::Unmountable {
                    engine: engine.kind,
                    path: host.to_owned(),
                });
            }
            let mode = OsStr::new(if writable { "rw" } else { "ro" });
            line.add([
                OsStr::new("--volume"),
                &[host.as_os_str(), inside.as_os_str(), mode].join(OsStr::new(":")),
            ]);
        }
        line.add([layout.skeleton_name()]);
    }
    line.add(&job.command);
    Ok(line.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn line(kind: EngineKind, work: &str) -> Result<String, SandboxError> {
        let engine = Engine { kind, global: Vec::new(), user: "7:8".into(), ulimits: [1, 2] };
        let layout = Layout {
            mounts: vec![("/image/usr".into(), "/usr".into())],
            links: vec![("/bin".into(), "usr/bin".into())],
        };
        let job = Job::program(vec!["/bin/program".into()], vec![("A", "b")]);
        let words = arguments(&engine, &layout, [Path::new(work), Path::new("/t")], &job, "name")?;
        Ok(words
            .join(OsStr::new(" "))
            .into_string()
            .unwrap()
            .replace(&layout.skeleton_name(), "IMAGE"))
    }

    #[test]
    fn bubblewrap_shares_nothing() {
        assert_eq!(
            line(EngineKind::Bwrap, "/w:1").unwrap(),
            "--unshare-all --unshare-user --uid 0 --gid 0 --cap-drop ALL --hostname hrx-build --die-with-parent --clearenv \
             --new-session --setenv A b --ro-bind /image/usr /usr --bind /w:1 /hrx-build --bind /t /tmp --symlink usr/bin /bin \
             --proc /proc --dev /dev --remount-ro / --chdir / -- /bin/program"
        );
    }

    #[test]
    fn docker_gets_no_network_and_no_privileges() {
        assert_eq!(
            line(EngineKind::Docker, "/w").unwrap(),
            "run --rm --name name --pull=never --log-driver=none --network=none --read-only --cap-drop=ALL \
             --security-opt=no-new-privileges --security-opt=label=disable --user 7:8 --hostname hrx-build --workdir / \
             --env=A=b --volume /image/usr:/usr:ro --volume /w:/hrx-build:rw --volume /t:/tmp:rw IMAGE /bin/program"
        );
    }

    #[test]
    fn a_colon_cannot_change_what_is_mounted() {
        assert!(matches!(
            line(EngineKind::Podman, "/w:/etc"),
            Err(SandboxError::Unmountable { .. })
        ));
    }
}
