//! The login for a registry, from the file and the credential helpers that `docker login` uses.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use serde::Deserialize;

use super::route::Login;
use crate::error::{Error, NetworkFault};
use crate::{files, settings, text};

/// The name under which Docker files Docker Hub's login.
const DOCKER_HUB: &str = "https://index.docker.io/v1/";

pub(super) enum Credential {
    Login(Login),
    /// An OAuth refresh token, which is exchanged for access tokens.
    IdentityToken(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Config {
    #[serde(default)]
    auths: BTreeMap<String, Stored>,
    #[serde(default)]
    cred_helpers: BTreeMap<String, String>,
    creds_store: Option<String>,
}

#[derive(Deserialize)]
struct Stored {
    /// `USER:PASSWORD` in base64.
    #[serde(default)]
    auth: String,
    identitytoken: Option<String>,
    username: Option<String>,
    password: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Answer {
    username: String,
    secret: String,
}

/// The credential for `host`: Docker's, or else podman's. A helper may take `limit` to answer.
pub(super) fn credential(host: &str, limit: Duration) -> Result<Option<Credential>, NetworkFault> {
    let docker =
        settings::path("DOCKER_CONFIG").or_else(|| Some(std::env::home_dir()?.join(".docker")));
    let podman = || Some(settings::path("XDG_RUNTIME_DIR")?.join("containers/auth.json"));
    let paths = [
        docker.map(|dir| dir.join("config.json")),
        settings::path("REGISTRY_AUTH_FILE").or_else(podman),
    ];
    for path in paths.into_iter().flatten() {
        if let Some(found) =
            read(path)?.map_or(Ok(None), |config| config.credential(host, limit))?
        {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

fn read(path: PathBuf) -> Result<Option<Config>, NetworkFault> {
    let bytes = match files::read_limited(&path, "a file of logins", 1 << 20) {
        Ok(bytes) if !bytes.trim_ascii().is_empty() => bytes,
        Ok(_) | Err(Error::NotFound { .. }) => return Ok(None),
        Err(error) => {
            log::debug!("no login is taken from it: {}", error.message());
            return Ok(None);
        }
    };
    // serde's own message could quote a password.
    serde_json::from_str(&text::decode(&bytes).unwrap_or_default()).map_err(|error| {
        NetworkFault::Registry(format!("{} is not valid at line {}", path.display(), error.line()))
    })
}

impl Config {
    fn credential(&self, host: &str, limit: Duration) -> Result<Option<Credential>, NetworkFault> {
        let is_hub =
            |host: &str| ["docker.io", "index.docker.io", "registry-1.docker.io"].contains(&host);
        let names_host = |key: &str| {
            let named = key.rsplit("://").next().and_then(|rest| rest.split('/').next());
            named.is_some_and(|named| {
                named.eq_ignore_ascii_case(host) || is_hub(named) && is_hub(host)
            })
        };
        let helper =
            self.cred_helpers.iter().find(|(key, _)| names_host(key)).map(|(_, name)| name);
        if let Some(name) = helper.or(self.creds_store.as_ref()).filter(|name| !name.is_empty()) {
            match ask(name, if is_hub(host) { DOCKER_HUB } else { host }, limit) {
                Ok(None) => {}
                // A store for all registries that is not installed must not stop a public pull.
                Err(fault) if helper.is_none() => log::debug!("{fault}"),
                answer => return answer,
            }
        }
        let stored = self.auths.iter().find(|(key, _)| names_host(key));
        Ok(stored.and_then(|(_, Stored { auth, identitytoken, username, password })| {
            match identitytoken {
                Some(token) if !token.is_empty() => Some(Credential::IdentityToken(token.clone())),
                _ if auth.is_empty() => {
                    Some(Credential::Login(Login::Password(username.clone()?, password.clone())))
                }
                _ => Some(Credential::Login(Login::Header(format!("Basic {}", auth.trim())))),
            }
        }))
    }
}

/// Runs `docker-credential-NAME get`, which fails if it has no login for `server`.
fn ask(name: &str, server: &str, limit: Duration) -> Result<Option<Credential>, NetworkFault> {
    let program = format!("docker-credential-{name}");
    let failed = |why: &dyn std::fmt::Display| {
        NetworkFault::Registry(format!("{program} gave no login: {why}"))
    };
    log::debug!("asking {program} for the login of {server}");
    let mut command = Command::new(&program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let (mut child, server) = (command.spawn().map_err(|error| failed(&error))?, server.to_owned());
    let (sender, receiver) = mpsc::channel();
    let converse = move || {
        if let Some(Err(error)) =
            child.stdin.take().map(|mut input| input.write_all(server.as_bytes()))
        {
            log::debug!("a credential helper did not read its input: {error}");
        }
        drop(sender.send(child.wait_with_output()));
    };
    std::thread::Builder::new().spawn(converse).map_err(|error| failed(&error))?;
    let output = receiver.recv_timeout(limit).map_err(|error| failed(&error))?;
    let output = output.map_err(|error| failed(&error))?;
    if !output.status.success() {
        log::debug!("{program} has no such login ({})", output.status);
        return Ok(None);
    }
    let Answer { username, secret } =
        serde_json::from_slice(&output.stdout).map_err(|_| failed(&"its answer is not valid"))?;
    Ok(Some(match username.as_str() {
        "<token>" => Credential::IdentityToken(secret),
        _ => Credential::Login(Login::Password(username, Some(secret))),
    }))
}
