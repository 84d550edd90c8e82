//! nginx behind a private CA, proxies and an OCI registry, each on loopback and stopped when dropped.

use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use hrx_test_support::{Run, World};

pub struct Daemon {
    child: Child,
    pub port: u16,
}

impl Daemon {
    /// Runs what `command` gives for a free port, until it listens there.
    fn start(command: impl Fn(u16) -> Command) -> Self {
        // Another test may take the port first, and then the daemon ends.
        for _ in 0..5 {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            let child = command(port).stdout(Stdio::null()).spawn().expect("`ci/test` installs it");
            let mut daemon = Self { child, port };
            while daemon.child.try_wait().unwrap().is_none() {
                if TcpStream::connect(("127.0.0.1", port)).is_ok() {
                    return daemon;
                }
                std::thread::sleep(Duration::from_millis(10));
            }
        }
        panic!("the daemon does not start");
    }

    /// Serves `dist/` with these directives. With `tls`, the CA's certificate is `ca.pem`.
    pub fn nginx(world: &World, tls: bool, directives: &str) -> Self {
        if tls && !world.path("ca.pem").exists() {
            certificates(world);
        }
        let root = world.path("").display().to_string();
        let tls = match tls {
            true => {
                format!("ssl; ssl_certificate {root}/host.pem; ssl_certificate_key {root}/host.key")
            }
            false => String::new(),
        };
        let temporary: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {root};"))
            .concat();
        Self::start(|port| {
            let config = format!(
                "daemon off; master_process off; pid {root}/nginx-{port}.pid; events {{}}
                 http {{
                   {temporary}
                   log_format brief '$uri $status $body_bytes_sent $http_authorization $gzip_ratio';
                   access_log {root}/access-{port}.log brief;
                   server {{ listen 127.0.0.1:{port} {tls}; root {root}/dist; {directives} }}
                 }}"
            );
            let mut command = world.command("nginx");
            command.args(["-e", &format!("{root}/error.log"), "-c"]);
            command.arg(world.write(format!("nginx-{port}.conf"), config));
            command
        })
    }

    /// Docker's registry. With `login`, it wants the user `me` and the password `hunter2`.
    pub fn registry(world: &World, login: bool) -> Self {
        let users = world
            .write("htpasswd", "me:$2b$04$abcdefghijklmnopqrstuuV3duMsC0HpUex6N9qapiuOHHWkwRXVm\n");
        let auth = if login {
            format!("auth: {{htpasswd: {{realm: test, path: {users:?}}}}}")
        } else {
            String::new()
        };
        Self::start(|port| {
            let storage = world.path(format!("registry-{port}"));
            let config = format!(
                "version: 0.1\nstorage: {{filesystem: {{rootdirectory: {storage:?}}}}}\nhttp: {{addr: '127.0.0.1:{port}'}}\n{auth}\n"
            );
            let mut command = world.command("docker-registry");
            command
                .arg("serve")
                .arg(world.write(format!("registry-{port}.yml"), config))
                .stderr(Stdio::null());
            command
        })
    }

    /// A forward proxy that wants the login `pat:proxypass`.
    pub fn proxy(world: &World) -> Self {
        Self::start(|port| {
            let log = world.path(format!("access-{port}.log"));
            let config = format!(
                "Port {port}\nListen 127.0.0.1\nBasicAuth pat proxypass\nLogLevel Connect\nLogFile \"{}\"\n",
                log.display()
            );
            let mut command = world.command("tinyproxy");
            command.args(["-d", "-c"]).arg(world.write("tinyproxy.conf", config));
            command
        })
    }

    /// A SOCKS proxy that wants the same login.
    pub fn socks(world: &World) -> Self {
        Self::start(|port| {
            let mut command = world.command("microsocks");
            command.args([
                "-i",
                "127.0.0.1",
                "-p",
                &port.to_string(),
                "-u",
                "pat",
                "-P",
                "proxypass",
            ]);
            command.stderr(Stdio::null());
            command
        })
    }

    /// Its access log, once that holds `awaited`: a line is written after its answer.
    pub fn log(&self, world: &World, awaited: &str) -> String {
        let read = || std::fs::read_to_string(world.path(format!("access-{}.log", self.port)));
        for _ in 0..1000 {
            match read() {
                Ok(log) if log.contains(awaited) => return log,
                _ => std::thread::sleep(Duration::from_millis(10)),
            }
        }
        panic!("no {awaited:?} in {:?}", read());
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

fn certificates(world: &World) {
    let request = |name: &str, more: &str| {
        let arguments = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
             -keyout {name}.key -out {name}.pem {more}"
        );
        world.command("openssl").args(arguments.split_whitespace()).ok();
    };
    request("ca", "");
    request(
        "host",
        "-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE \
         -addext subjectAltName=IP:127.0.0.1,DNS:localhost",
    );
}
