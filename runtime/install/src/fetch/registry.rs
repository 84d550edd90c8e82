//! One repository of an OCI registry: its logins and tokens, and the artifacts that hold releases.

use std::collections::{BTreeMap, HashMap};
use std::io::Read;
use std::sync::{Arc, Mutex};

use reqwest::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::{Method, Response, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::body;
use super::docker::{self, Credential};
use super::http::{Call, Http, Outcome, header};
use super::retry::{Failure, retry};
use super::route::Login;
use crate::Digest;
use crate::error::{Error, NetworkFault, Result};
use crate::event::Reporter;
use crate::location::redact;
use crate::sync::lock;

/// The annotation that gives a blob its file name, as `oras` writes and reads it.
pub const TITLE: &str = "org.opencontainers.image.title";
/// The most bytes in a registry's manifest, token or list.
const DOCUMENT: u64 = 4 << 20;
const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.v2+json, \
    application/vnd.docker.distribution.manifest.list.v2+json";

/// The digest of each file in an artifact, by its name.
pub type Artifact = BTreeMap<String, Digest>;

/// The tag of the artifact that holds `file`: `index`, `keys`, or its release's name.
pub fn tag_of(file: &str) -> String {
    let file = file.trim_end_matches(".minisig").trim_end_matches(".next");
    if let Some((_, kind @ ("index" | "keys"))) = file.rsplit_once('.') {
        return kind.to_owned();
    }
    let stem = [".json", ".tar.zst"].iter().find_map(|ending| file.strip_suffix(ending));
    // A tag cannot hold `+`. Helm writes `_` for it too.
    stem.unwrap_or(file).replace('+', "_")
}

/// The server of the registry `host`. One on loopback speaks plain HTTP, as Docker assumes.
pub fn server_of(host: &str) -> String {
    let name = host
        .rsplit_once(':')
        .filter(|(_, port)| !port.contains(']'))
        .map_or(host, |(name, _)| name);
    let address = name.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    match name {
        "docker.io" | "index.docker.io" => "https://registry-1.docker.io".to_owned(),
        _ if name == "localhost" || address.is_ok_and(|address| address.is_loopback()) => {
            format!("http://{host}")
        }
        _ => format!("https://{host}"),
    }
}

/// A repository.
pub struct Registry {
    pub(super) http: Arc<Http>,
    /// `SERVER/v2/REPOSITORY/`.
    base: Url,
    login: Mutex<Option<Login>>,
    /// Each artifact is read once, so that a file and its signature come from the same one.
    artifacts: Mutex<HashMap<String, Artifact>>,
}

impl Registry {
    pub(super) fn new(http: Arc<Http>, server: &str, repository: &str) -> Result<Self> {
        let invalid = || Error::InvalidLocation { reason: "the registry's address is malformed" };
        let mut base = Url::parse(&format!("{server}/v2/{repository}/")).map_err(|_| invalid())?;
        let given = format!("{}:{}", base.username(), base.password().unwrap_or_default());
        let login = (given != ":").then(|| Login::in_url(&given));
        base.set_username("").and(base.set_password(None)).map_err(|()| invalid())?;
        Ok(Self { http, base, login: Mutex::new(login), artifacts: Mutex::default() })
    }

    /// A request for `path`, which is taken from the repository's own address.
    pub fn call(&self, method: Method, path: &str) -> Result<Call> {
        let url = self.base.join(path).map_err(|error| self.broken(error))?;
        Ok(Call::new(method, url))
    }

    /// Sends `call`, with retries, and fails unless it succeeds.
    pub fn request(&self, call: &Call) -> Result<Response> {
        let reporter = &self.http.reporter;
        retry(&redact(call.url.as_str()), reporter, || {
            let response = self.send(call, reporter)?;
            if response.status().is_success() { Ok(response) } else { Err(Failure::of(&response)) }
        })
    }

    /// The body of a small `response`.
    pub fn bytes(&self, response: Response) -> Result<Vec<u8>> {
        let location = redact(response.url().as_str());
        self.read(response).map_err(|fault| Error::Network { location, fault })
    }

    /// The bytes of the manifest or image index with this tag or digest.
    pub fn manifest(&self, reference: &str) -> Result<Vec<u8>> {
        let call = self.call(Method::GET, &format!("manifests/{reference}"))?;
        let bytes = self.bytes(self.request(&call.clone().header(ACCEPT, MANIFEST_TYPES))?)?;
        match (reference.strip_prefix("sha256:").and_then(Digest::from_hex), Digest::of(&bytes)) {
            (Some(expected), actual) if expected != actual => {
                Err(Error::DigestMismatch { location: call.url.to_string(), expected, actual })
            }
            _ => Ok(bytes),
        }
    }

    /// Reads a registry's JSON document.
    pub fn parse<T: DeserializeOwned>(&self, bytes: &[u8]) -> Result<T> {
        serde_json::from_slice(bytes).map_err(|error| self.broken(error))
    }

    /// The files of the artifact with this tag or digest, as they were when first asked for.
    pub(super) fn artifact(&self, reference: &str) -> Result<Artifact> {
        if let Some(known) = lock(&self.artifacts).get(reference) {
            return Ok(known.clone());
        }
        let artifact = self.current_artifact(reference)?;
        lock(&self.artifacts).insert(reference.to_owned(), artifact.clone());
        Ok(artifact)
    }

    /// The files of the artifact with this tag or digest.
    pub fn current_artifact(&self, reference: &str) -> Result<Artifact> {
        #[derive(Deserialize)]
        struct Manifest {
            #[serde(default)]
            layers: Vec<Layer>,
        }
        #[derive(Deserialize)]
        struct Layer {
            digest: Digest,
            #[serde(default)]
            annotations: BTreeMap<String, String>,
        }
        let Manifest { layers } = self.parse(&self.manifest(reference)?)?;
        // `oras push dist/FILE` keeps the directory in the title.
        let file = |layer: &Layer| {
            Some((layer.annotations.get(TITLE)?.rsplit('/').next()?.to_owned(), layer.digest))
        };
        Ok(layers.iter().filter_map(file).collect())
    }

    fn broken(&self, cause: impl std::fmt::Display) -> Error {
        let fault = NetworkFault::Registry(format!("the answer is not a registry's: {cause}"));
        Error::Network { location: self.base.to_string(), fault }
    }

    fn read(&self, response: Response) -> Outcome<Vec<u8>> {
        let (location, mut bytes) = (redact(response.url().as_str()), Vec::new());
        let body = body::open(&self.http, &location, response, &self.http.reporter)?;
        body.take(DOCUMENT + 1).read_to_end(&mut bytes).map_err(body::fault)?;
        if bytes.len() as u64 > DOCUMENT {
            return Err(NetworkFault::Registry(
                "the answer is larger than the limit of 4 MiB".into(),
            ));
        }
        Ok(bytes)
    }

    fn host(&self) -> &str {
        self.base.authority()
    }

    /// Sends `call`. If the registry asks who is calling, answers that and sends it once more.
    pub(super) fn send(&self, call: &Call, reporter: &Reporter) -> Result<Response, Failure> {
        let is_own = |url: &Url| url.origin() == self.base.origin();
        let attempt = || {
            let login = lock(&self.login).clone().filter(|_| is_own(&call.url));
            self.http.send(&Call { login, ..call.clone() }, reporter)
        };
        let mut response = attempt()?;
        if response.status() == StatusCode::UNAUTHORIZED && is_own(response.url()) {
            let login =
                self.answer(header(&response, WWW_AUTHENTICATE).unwrap_or_default(), reporter)?;
            *lock(&self.login) = login;
            response = attempt()?;
        }
        if matches!(response.status().as_u16(), 401 | 403) && is_own(response.url()) {
            return Err(NetworkFault::RegistryDenied(self.host().to_owned()).into());
        }
        Ok(response)
    }

    /// The login that meets `challenge`. Public repositories, too, may want an anonymous token.
    fn answer(&self, challenge: &str, reporter: &Reporter) -> Result<Option<Login>, Failure> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let (login, identity) = match docker::credential(self.host(), self.http.idle_limit)? {
            Some(Credential::Login(login)) => (Some(login), None),
            Some(Credential::IdentityToken(token)) => (None, Some(token)),
            None => (None, None),
        };
        let value = |key: &str| challenge.split_once(&format!("{key}=\""))?.1.split('"').next();
        if !challenge.to_ascii_lowercase().starts_with("bearer ") {
            return Ok(login);
        }
        let unusable =
            |what| NetworkFault::Registry(format!("the registry names no usable {what}"));
        // A login that came over HTTPS is never passed on over plain HTTP.
        let is_safe = |realm: &Url| ["https", self.base.scheme()].contains(&realm.scheme());
        let realm = value("realm").and_then(|realm| Url::parse(realm).ok()).filter(is_safe);
        let realm = realm.ok_or_else(|| unusable("token service"))?;
        let mut url = realm.clone();
        url.query_pairs_mut()
            .extend_pairs(["service", "scope"].iter().filter_map(|key| Some((key, value(key)?))));
        let call = match identity {
            None => Call { login, ..Call::new(Method::GET, url) },
            Some(token) => {
                let more = [
                    ("grant_type", "refresh_token"),
                    ("client_id", "hrx"),
                    ("refresh_token", &token),
                ];
                let form = url
                    .query_pairs_mut()
                    .extend_pairs(more)
                    .finish()
                    .query()
                    .unwrap_or_default()
                    .into();
                Call::new(Method::POST, realm)
                    .header(CONTENT_TYPE, "application/x-www-form-urlencoded")
                    .body(form)
            }
        };
        let response = self.http.send(&call, reporter)?;
        match response.status().as_u16() {
            200 => {}
            401 | 403 => return Err(NetworkFault::RegistryDenied(self.host().to_owned()).into()),
            _ => return Err(Failure::of(&response)),
        }
        let grant = serde_json::from_slice::<Grant>(&self.read(response)?).ok();
        let token = grant.and_then(|grant| grant.token.or(grant.access_token));
        Ok(Some(Login::Header(format!("Bearer {}", token.ok_or_else(|| unusable("token"))?))))
    }
}
