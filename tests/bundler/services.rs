//! The servers and daemons that tests start, each private to one test and stopped with it.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{fs, thread};

use hrx_test_support::Run;
use rustix::process::{Pid, Signal, geteuid, kill_process};

use crate::fixture::Project;

#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// An HTTP server on loopback.
pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// `answer` gets the path and the whole head, and returns a status line with any headers, and a body.
    pub fn with(answer: impl Fn(&str, &str) -> (String, Vec<u8>) + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = server.requests.clone();
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .take_while(|line| !line.is_empty());
                let head = lines.collect::<Vec<_>>().join("\n");
                let path = head
                    .split(' ')
                    .nth(1)
                    .unwrap_or_default()
                    .replace("%2b", "+")
                    .replace("%2B", "+");
                let (status, body) = answer(&path, &head);
                requests.lock().unwrap().push(path);
                let head = format!(
                    "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                    body.len()
                );
                let _ = stream.write_all(&[head.into_bytes(), body].concat());
            }
        });
        server
    }

    /// Serves a directory.
    pub fn files(root: PathBuf) -> Self {
        Self::with(move |path, _| match fs::read(root.join(path.trim_start_matches('/'))) {
            Ok(body) => ("200 OK".into(), body),
            Err(_) => ("404 Not Found".into(), Vec::new()),
        })
    }

    /// The paths asked for since the last call.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// A daemon, stopped when dropped.
pub struct Daemon(Child);

impl Daemon {
    fn start(
        project: &Project,
        name: &str,
        command: &mut Command,
        mut ready: impl FnMut() -> bool,
    ) -> Self {
        let log = format!("{name}.log");
        command.stdout(Stdio::null()).stderr(fs::File::create(project.path(&log)).unwrap());
        let mut daemon =
            Self(command.spawn().unwrap_or_else(|error| panic!("cannot start {name}: {error}")));
        wait_until("the daemon answers", || {
            assert!(
                daemon.0.try_wait().unwrap().is_none(),
                "{name} ended:\n{}",
                project.read(&log)
            );
            ready()
        });
        daemon
    }

    /// A Docker daemon that touches none of the machine's networking. Returns it and `DOCKER_HOST`.
    pub fn docker(project: &Project) -> (Self, String) {
        assert!(geteuid().is_root(), "not checked: only root can start a private Docker daemon");
        let host = format!("unix://{}", project.path("docker.sock").display());
        project.write("docker.json", "{}");
        let mut command = project.program("/usr/sbin/dockerd");
        command.args([
            "--bridge=none",
            "--iptables=false",
            "--ip6tables=false",
            "--ip-forward=false",
            "--ip-masq=false",
        ]);
        command.args(["--storage-driver=vfs", "--host", &host]);
        for (flag, name) in [
            ("--data-root", "docker"),
            ("--exec-root", "dx"),
            ("--pidfile", "docker.pid"),
            ("--config-file", "docker.json"),
        ] {
            command.arg(flag).arg(project.path(name));
        }
        let ready = || project.program("docker").args(["--host", &host, "ps"]).run().code == 0;
        (Self::start(project, "dockerd", &mut command, ready), host)
    }

    /// An OCI registry. Returns it and its `HOST:PORT`.
    pub fn registry(project: &Project) -> (Self, String) {
        let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
        let storage = project.path("registry");
        project.write("registry.yml", format!("version: 0.1\nstorage:\n  filesystem:\n    rootdirectory: {storage:?}\nhttp:\n  addr: {address}\n"));
        let mut command = project.program("docker-registry");
        (
            Self::start(project, "registry", command.args(["serve", "registry.yml"]), || {
                TcpStream::connect(&address).is_ok()
            }),
            address,
        )
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = kill_process(Pid::from_child(&self.0), Signal::TERM);
        let _ = self.0.wait();
    }
}

/// Settings that give podman a store of its own under `directory`.
pub fn podman_settings(project: &Project, directory: &str) -> [(&'static str, PathBuf); 2] {
    let path = |name| project.path(directory).join(name);
    let storage = format!(
        "[storage]\ndriver = \"vfs\"\ngraphroot = {:?}\nrunroot = {:?}\n",
        path("graph"),
        path("run")
    );
    project.write(&format!("{directory}/storage.conf"), storage);
    [("CONTAINERS_STORAGE_CONF", path("storage.conf")), ("XDG_RUNTIME_DIR", path(""))]
}
