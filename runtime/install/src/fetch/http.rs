//! HTTP requests with an idle limit, from any thread.
//!
//! The client lives on a thread of its own, so callers may be inside an async runtime.

use std::io;
use std::sync::{Arc, Mutex, OnceLock, mpsc};
use std::time::{Duration, Instant};

use reqwest::header::{ACCEPT_ENCODING, AUTHORIZATION, CONTENT_LENGTH, HeaderName, LOCATION};
use reqwest::{Client, Method, Response, Url};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::netrc::Netrc;
use super::route::{self, Login};
use super::tls;
use crate::error::NetworkFault;
use crate::event::Reporter;
use crate::location::redact;
use crate::sync::lock;

const REDIRECTS: usize = 10;
/// When a silence is first announced. Each later notice comes after twice as long.
pub(super) const FIRST_NOTICE: Duration = Duration::from_secs(2);

/// An upload may take the idle limit, and a second more for each piece of this size.
const SLOWEST_UPLOAD: u64 = 64 << 10;

pub(super) type Outcome<T> = Result<T, NetworkFault>;

/// A request, which may be sent more than once.
#[derive(Clone)]
pub struct Call {
    /// The method.
    pub method: Method,
    /// The address.
    pub url: Url,
    /// More headers.
    pub headers: Vec<(HeaderName, String)>,
    /// The body.
    pub upload: Option<Upload>,
    /// It goes only to the origin of `url`.
    pub(super) login: Option<Login>,
}

/// A request's body.
#[derive(Clone)]
pub struct Upload {
    /// Its length.
    pub size: u64,
    /// Makes it, once for each attempt.
    pub open: Arc<dyn Fn() -> io::Result<reqwest::Body> + Send + Sync>,
}

impl Call {
    /// A request with no body.
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: Vec::new(), upload: None, login: None }
    }

    /// Adds a header.
    #[must_use]
    pub fn header(mut self, name: HeaderName, value: impl Into<String>) -> Self {
        self.headers.push((name, value.into()));
        self
    }

    /// Adds a body that is in memory.
    #[must_use]
    pub fn body(self, bytes: Vec<u8>) -> Self {
        let size = bytes.len() as u64;
        Self {
            upload: Some(Upload { size, open: Arc::new(move || Ok(bytes.clone().into())) }),
            ..self
        }
    }
}

pub(super) struct Http {
    pub(super) idle_limit: Duration,
    pub(super) reporter: Reporter,
    /// The runtime's thread ends when the sender is dropped.
    runtime: OnceLock<io::Result<(Handle, oneshot::Sender<()>)>>,
    /// A client for `http` and one for `https`: only the second needs the CA store read.
    clients: [Mutex<Option<Client>>; 2],
    netrc: OnceLock<Netrc>,
}

impl Http {
    pub(super) fn new(idle_limit: Duration, reporter: Reporter) -> Self {
        Self {
            idle_limit,
            reporter,
            runtime: OnceLock::new(),
            clients: Default::default(),
            netrc: OnceLock::new(),
        }
    }

    /// Sends `call`, and follows redirects.
    pub(super) fn send(&self, call: &Call, reporter: &Reporter) -> Outcome<Response> {
        let (mut next, netrc) =
            (call.url.clone(), self.netrc.get_or_init(|| Netrc::read(&self.reporter)));
        for _ in 0..=REDIRECTS {
            let mut request =
                self.client(next.scheme())?.request(call.method.clone(), next.clone());
            request = request.header(ACCEPT_ENCODING, "identity");
            request = match route::login(&call.url, call.login.as_ref(), &next, netrc) {
                Some(Login::Password(user, password)) => request.basic_auth(user, password),
                Some(Login::Header(value)) => request.header(AUTHORIZATION, value),
                None => request,
            };
            for (name, value) in &call.headers {
                request = request.header(name, value);
            }
            let mut allowance = Duration::ZERO;
            if let Some(upload) = &call.upload {
                let body =
                    (upload.open)().map_err(|error| NetworkFault::Connect(error.to_string()))?;
                request = request.header(CONTENT_LENGTH, upload.size).body(body);
                allowance = Duration::from_secs(upload.size / SLOWEST_UPLOAD);
            }
            let shown = redact(next.as_str());
            let response =
                self.wait(&shown, reporter, allowance, async move { request.send().await });
            let response =
                response.map_err(|fault| match (fault, route::proxy_variable(next.scheme())) {
                    (NetworkFault::Connect(cause), Some((name, _))) => NetworkFault::Connect(
                        format!("{cause}; {name} is set, so the fault may be the proxy's"),
                    ),
                    (fault, _) => fault,
                })?;
            let range = header(&response, reqwest::header::CONTENT_RANGE).unwrap_or_default();
            log::debug!("{} {shown}: {} {range}", call.method, response.status());
            if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
                return Ok(response);
            }
            let target = header(&response, LOCATION).and_then(|target| next.join(target).ok());
            next = target
                .filter(|next| matches!(next.scheme(), "http" | "https"))
                .ok_or(NetworkFault::Redirect)?;
        }
        Err(NetworkFault::Redirect)
    }

    /// Runs `step` of the request for `location`, and gives up on it once it has taken the idle
    /// limit beyond its `allowance`.
    pub(super) fn wait<T: Send + 'static>(
        &self,
        location: &str,
        reporter: &Reporter,
        allowance: Duration,
        step: impl Future<Output = reqwest::Result<T>> + Send + 'static,
    ) -> Outcome<T> {
        let (sender, receiver) = mpsc::channel();
        let task = self.runtime()?.spawn(async move { drop(sender.send(step.await)) });
        let (start, limit, mut notice) = (Instant::now(), self.idle_limit.as_secs(), FIRST_NOTICE);
        loop {
            let until = allowance + notice.min(self.idle_limit);
            match receiver.recv_timeout(until.saturating_sub(start.elapsed())) {
                Ok(result) => return result.map_err(classify),
                Err(mpsc::RecvTimeoutError::Disconnected) => {
                    return Err(NetworkFault::Interrupted("the client stopped".into()));
                }
                Err(_) if notice >= self.idle_limit => {
                    task.abort();
                    return Err(NetworkFault::Stalled(limit));
                }
                Err(_) => {
                    let silent = notice.as_secs();
                    reporter.note(format_args!(
                        "waiting for {location}: silent for {silent} s, of {limit} s allowed"
                    ));
                    notice *= 2;
                }
            }
        }
    }

    fn runtime(&self) -> Outcome<&Handle> {
        let start = || {
            let (stop, stopped) = oneshot::channel();
            let (started, handle) = mpsc::channel();
            std::thread::Builder::new().name("hrx-http".into()).spawn(move || {
                match tokio::runtime::Builder::new_current_thread().enable_all().build() {
                    Ok(runtime) => {
                        _ = started.send(Ok(runtime.handle().clone()));
                        _ = runtime.block_on(stopped);
                        runtime.shutdown_background();
                    }
                    Err(error) => _ = started.send(Err(error)),
                }
            })?;
            Ok((handle.recv().map_err(io::Error::other)??, stop))
        };
        match self.runtime.get_or_init(start) {
            Ok((handle, _)) => Ok(handle),
            Err(error) => Err(NetworkFault::Connect(error.to_string())),
        }
    }

    fn client(&self, scheme: &str) -> Outcome<Client> {
        let secure = scheme == "https";
        let mut slot = lock(&self.clients[usize::from(secure)]);
        if let Some(client) = &*slot {
            return Ok(client.clone());
        }
        let proxy = route::proxy(scheme)?;
        let mut certificates = Vec::new();
        if secure || proxy.is_some() {
            let found = rustls_native_certs::load_native_certs();
            for error in &found.errors {
                self.reporter.warn(format_args!("some CA certificates were not read: {error}"));
            }
            certificates = found.certs;
        }
        let mut builder = Client::builder()
            .user_agent(concat!("hrx/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(tls::config(certificates)?)
            .redirect(reqwest::redirect::Policy::none())
            // Another crate in the program may have switched these on.
            .no_gzip()
            .no_brotli()
            .no_zstd()
            .no_deflate()
            .no_proxy();
        if let Some(proxy) = proxy {
            builder = builder.proxy(proxy);
        }
        Ok(slot.insert(builder.build().map_err(classify)?).clone())
    }
}

/// The text of one of a response's headers.
pub fn header(response: &Response, name: HeaderName) -> Option<&str> {
    Some(str::from_utf8(response.headers().get(name)?.as_bytes()).ok()?.trim())
}

fn classify(error: reqwest::Error) -> NetworkFault {
    type Cause = dyn std::error::Error + 'static;
    // An `io::Error`'s `source` skips the error that it wraps.
    fn next(cause: &Cause) -> Option<&Cause> {
        match cause.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
            Some(wrapped) => Some(wrapped),
            None => cause.source(),
        }
    }
    let error = error.without_url();
    let causes = || std::iter::successors(Some(&error as &Cause), |cause| next(*cause));
    let cause = causes().last().map(ToString::to_string).unwrap_or_default();
    match causes().find_map(|cause| cause.downcast_ref::<rustls::Error>()) {
        Some(failure) if error.is_connect() => tls::fault(failure),
        // hyper-util keeps the type of this error private.
        _ if cause.contains("proxy authorization required") => NetworkFault::Status(407),
        _ if error.is_connect() || error.is_builder() => NetworkFault::Connect(cause),
        _ => NetworkFault::Interrupted(cause),
    }
}
