//! One HTTP request at a time, with an idle limit, from any thread.
//!
//! The client lives on a thread of its own, so callers may be inside an async runtime.

use std::error::Error as _;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};
use std::time::{Duration, Instant};

use reqwest::header::{ACCEPT_ENCODING, LOCATION, RANGE};
use reqwest::{Client, Response};
use tokio::runtime::Handle;
use tokio::sync::oneshot;

use super::netrc::Netrc;
use super::route;
use crate::error::NetworkFault;
use crate::event::Reporter;
use crate::location::Url;

const REDIRECTS: usize = 10;
/// When a silence is first announced. Each later notice comes after twice as long.
const FIRST_NOTICE: Duration = Duration::from_secs(2);

type Outcome<T> = Result<T, NetworkFault>;

pub(super) struct Http {
    idle_limit: Duration,
    pub(super) reporter: Reporter,
    /// The runtime's thread ends when the sender is dropped.
    runtime: OnceLock<std::io::Result<(Handle, oneshot::Sender<()>)>>,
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

    /// Requests `range` of `url`, or all of it, and follows redirects.
    pub(super) fn get(&self, url: &Url, range: Option<Range<u64>>) -> Outcome<Response> {
        let mut next = reqwest::Url::parse(&url.public)
            .map_err(|error| NetworkFault::Connect(error.to_string()))?;
        next.set_query(url.query.as_deref());
        let (first, netrc) = (next.clone(), self.netrc.get_or_init(|| Netrc::read(&self.reporter)));
        for _ in 0..=REDIRECTS {
            let mut request =
                self.client(next.scheme())?.get(next.clone()).header(ACCEPT_ENCODING, "identity");
            if let Some((user, password)) = route::login(&first, url.login.as_deref(), &next, netrc)
            {
                request = request.basic_auth(user, password);
            }
            if let Some(range) = &range {
                let last =
                    if range.end == u64::MAX { String::new() } else { (range.end - 1).to_string() };
                request = request.header(RANGE, format!("bytes={}-{last}", range.start));
            }
            let response = self.wait(&url.public, async move { request.send().await });
            let response =
                response.map_err(|fault| match (fault, route::proxy_variable(next.scheme())) {
                    (NetworkFault::Connect(cause), Some((name, _))) => NetworkFault::Connect(
                        format!("{cause}; {name} is set, so the fault may be the proxy's"),
                    ),
                    (fault, _) => fault,
                })?;
            if !matches!(response.status().as_u16(), 301..=303 | 307 | 308) {
                return Ok(response);
            }
            let target = response
                .headers()
                .get(LOCATION)
                .and_then(|target| str::from_utf8(target.as_bytes()).ok());
            let target = target.and_then(|target| next.join(target).ok());
            next = target
                .filter(|next| matches!(next.scheme(), "http" | "https"))
                .ok_or(NetworkFault::Redirect)?;
        }
        Err(NetworkFault::Redirect)
    }

    /// Runs `step` of the request for `location`, and gives up on it after the idle limit.
    pub(super) fn wait<T: Send + 'static>(
        &self,
        location: &str,
        step: impl Future<Output = reqwest::Result<T>> + Send + 'static,
    ) -> Outcome<T> {
        let (sender, receiver) = mpsc::channel();
        let task = self.runtime()?.spawn(async move { _ = sender.send(step.await) });
        let (start, limit, mut notice) = (Instant::now(), self.idle_limit.as_secs(), FIRST_NOTICE);
        loop {
            match receiver.recv_timeout(notice.min(self.idle_limit).saturating_sub(start.elapsed()))
            {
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
                    self.reporter.note(format_args!(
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
            Ok((handle.recv().map_err(std::io::Error::other)??, stop))
        };
        match self.runtime.get_or_init(start) {
            Ok((handle, _)) => Ok(handle),
            Err(error) => Err(NetworkFault::Connect(error.to_string())),
        }
    }

    fn client(&self, scheme: &str) -> Outcome<Client> {
        let secure = scheme == "https";
        let mut slot =
            self.clients[usize::from(secure)].lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(client) = &*slot {
            return Ok(client.clone());
        }
        let proxy = route::proxy(scheme)?;
        let mut roots = rustls::RootCertStore::empty();
        if secure || proxy.is_some() {
            let found = rustls_native_certs::load_native_certs();
            for error in &found.errors {
                self.reporter.warn(format_args!("some CA certificates were not read: {error}"));
            }
            roots.add_parsable_certificates(found.certs);
        }
        #[allow(deprecated, reason = "ring builds in seconds, and signatures vouch for the bytes")]
        let tls = rustls::ClientConfig::builder_with_provider(Arc::new(
            rustls::crypto::ring::default_provider(),
        ))
        .with_safe_default_protocol_versions()
        .map_err(|error| NetworkFault::Connect(error.to_string()))?
        .with_root_certificates(roots)
        .with_no_client_auth();
        let builder = Client::builder()
            .user_agent(concat!("hrx/", env!("CARGO_PKG_VERSION")))
            .tls_backend_preconfigured(tls)
            .redirect(reqwest::redirect::Policy::none())
            // Another crate in the program may have switched these on.
            .no_gzip()
            .no_brotli()
            .no_zstd()
            .no_deflate()
            .no_proxy();
        let client = proxy
            .into_iter()
            .fold(builder, reqwest::ClientBuilder::proxy)
            .build()
            .map_err(classify)?;
        Ok(slot.insert(client).clone())
    }
}

fn classify(error: reqwest::Error) -> NetworkFault {
    let error = error.without_url();
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    let cause = causes.last().map_or_else(|| error.to_string(), ToString::to_string);
    if cause.contains("UnknownIssuer") {
        NetworkFault::UnknownIssuer
    } else if cause.contains("proxy authorization required") {
        NetworkFault::Status(407)
    } else if error.is_connect() || error.is_builder() {
        NetworkFault::Connect(cause)
    } else {
        NetworkFault::Interrupted(cause)
    }
}
