//! A file on a server: range requests and resuming.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;

use reqwest::header::{CONTENT_RANGE, RANGE};
use reqwest::{Method, Response};

use super::body::{self, Body};
use super::http::{Call, Http, header};
use super::registry::Registry;
use super::retry::{Failure, retry};
use super::route::Login;
use super::source::Source;
use crate::error::{Error, NetworkFault, Result};
use crate::event::Reporter;
use crate::location::Url;

/// How a file is asked for.
#[derive(Clone)]
pub(super) struct Endpoint {
    pub(super) http: Arc<Http>,
    /// The registry whose logins and tokens the request needs.
    pub(super) registry: Option<Arc<Registry>>,
    pub(super) call: Call,
    /// What messages call the file.
    pub(super) location: String,
}

impl Endpoint {
    pub(super) fn at(http: Arc<Http>, url: &Url) -> Result<Self> {
        let location = url.public.clone();
        let mut parsed = reqwest::Url::parse(&location).map_err(|error| Error::Network {
            location: location.clone(),
            fault: NetworkFault::Connect(error.to_string()),
        })?;
        parsed.set_query(url.query.as_deref());
        let login = url.login.as_deref().map(Login::in_url);
        Ok(Self {
            http,
            registry: None,
            call: Call { login, ..Call::new(Method::GET, parsed) },
            location,
        })
    }

    /// Why `response` does not hold the file.
    fn refusal(&self, response: &Response) -> Failure {
        let (asked, answered, status) =
            (&self.call.url, response.url(), response.status().as_u16());
        let is_signature = |name: &str| name.ends_with("signature") || name == "sig";
        let presigned = asked.query_pairs().any(|(name, _)| is_signature(&name.to_lowercase()));
        match status {
            400 | 401 | 403 if presigned => NetworkFault::Presigned(status).into(),
            401 | 403 if answered.origin() != asked.origin() => {
                let host = answered.origin().ascii_serialization();
                NetworkFault::RedirectRefused { host, status }.into()
            }
            _ => Failure::of(response),
        }
    }
}

/// A response that is being read, and the part of the file that it still holds.
struct Open {
    body: Body,
    ahead: Range<u64>,
}

/// What is known of a server's answers to range requests.
#[derive(Clone, Copy, PartialEq)]
enum Ranges {
    Untried,
    Served,
    Avoided,
}

pub(super) struct RemoteFile {
    endpoint: Endpoint,
    reporter: Reporter,
    /// One of several connections, which leaves every difficulty to the first.
    is_extra: bool,
    open: Option<Open>,
    size: Option<u64>,
    ranges: Ranges,
    /// Whether a request has been made that a server could have answered with other bytes.
    has_jumped: bool,
    /// Where a body of no stated length last ended too soon.
    ended_at: Option<u64>,
}

impl Source for RemoteFile {
    fn read_at(&mut self, wanted: Range<u64>, buffer: &mut [u8]) -> Result<usize> {
        let (location, reporter) = (self.endpoint.location.clone(), self.reporter.clone());
        if self.is_extra {
            let read = self.try_read(wanted, buffer);
            return read.map_err(|Failure { fault, .. }| Error::Network { location, fault });
        }
        retry(&location, &reporter, || {
            let was_flowing = self.open.is_some();
            self.try_read(wanted.clone(), buffer).map_err(|mut failure| {
                failure.was_flowing = was_flowing;
                failure
            })
        })
    }

    fn size(&self) -> Option<u64> {
        self.size
    }

    fn connect_again(&self) -> Option<Box<dyn Source>> {
        let extra =
            Self { is_extra: true, ..Self::new(self.endpoint.clone(), Reporter::default()) };
        (self.ranges == Ranges::Served).then(|| Box::new(extra) as Box<dyn Source>)
    }

    fn stop_using_ranges(&mut self) -> bool {
        (self.ranges, self.open, self.size) = (Ranges::Avoided, None, None);
        std::mem::take(&mut self.has_jumped)
    }
}

impl RemoteFile {
    pub(super) fn new(endpoint: Endpoint, reporter: Reporter) -> Self {
        Self {
            endpoint,
            reporter,
            is_extra: false,
            open: None,
            size: None,
            ranges: Ranges::Untried,
            has_jumped: false,
            ended_at: None,
        }
    }

    fn try_read(&mut self, wanted: Range<u64>, buffer: &mut [u8]) -> Result<usize, Failure> {
        if self.size.is_some_and(|size| wanted.start >= size) {
            return Ok(0);
        }
        let mut open = match self.open.take().filter(|open| open.ahead.contains(&wanted.start)) {
            Some(open) => open,
            None => self.request(wanted.clone())?,
        };
        let skip = wanted.start - open.ahead.start;
        open.ahead.start +=
            io::copy(&mut open.body.by_ref().take(skip), &mut io::sink()).map_err(body::fault)?;
        let read = open.body.read(buffer).map_err(body::fault)?;
        // With no stated length, only a second try tells a dropped connection from a short file.
        let at = open.ahead.start;
        let mut may_be_cut = || wanted.end != u64::MAX && self.ended_at.replace(at) != Some(at);
        if read == 0 && (open.ahead.end != u64::MAX || may_be_cut()) {
            return Err(NetworkFault::Interrupted("the body ended early".into()).into());
        }
        open.ahead.start += read as u64;
        self.open = Some(open);
        Ok(read)
    }

    fn request(&mut self, wanted: Range<u64>) -> Result<Open, Failure> {
        let Endpoint { http, registry, call, location } = &self.endpoint;
        let (mut call, ranged) =
            (call.clone(), self.ranges != Ranges::Avoided && wanted != (0..u64::MAX));
        if ranged {
            let last =
                if wanted.end == u64::MAX { String::new() } else { (wanted.end - 1).to_string() };
            call = call.header(RANGE, format!("bytes={}-{last}", wanted.start));
            self.has_jumped = true;
        }
        let response = match registry {
            Some(registry) => registry.send(&call, &self.reporter)?,
            None => http.send(&call, &self.reporter)?,
        };
        let (plain, status) = (body::is_plain(&response), response.status().as_u16());
        // Some servers send a range under status 200.
        let served =
            content_range(&response).filter(|(range, _)| plain && range.contains(&wanted.start));
        let ahead = match (status, served) {
            (200 | 206, Some((range, size))) if ranged => {
                (self.ranges, self.size) = (Ranges::Served, size.or(self.size));
                range
            }
            _ if self.is_extra => return Err(Failure::of(&response)),
            (200, _) if !ranged || content_range(&response).is_none() => {
                self.size = response.content_length().filter(|_| plain);
                if ranged {
                    log::debug!("{location} ignores ranges, so it is read from its start");
                    self.ranges = Ranges::Avoided;
                    // Unless the body is the range after all, and the server does not say so.
                    self.has_jumped = self.size == Some(wanted.end - wanted.start);
                }
                0..u64::MAX
            }
            // A range of re-encoded bytes, or of other bytes than were asked for, is no use.
            (200 | 206 | 400 | 416 | 501, _) if ranged => {
                log::debug!("{location} does not serve that range, so it is read from its start");
                (self.ranges, self.has_jumped) = (Ranges::Avoided, false);
                return self.request(wanted);
            }
            _ => return Err(self.endpoint.refusal(&response)),
        };
        Ok(Open { body: body::open(http, location, response, &self.reporter)?, ahead })
    }
}

/// The range and the file's size in `bytes FIRST-LAST/SIZE`.
fn content_range(response: &Response) -> Option<(Range<u64>, Option<u64>)> {
    let (range, size) = header(response, CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    Some((first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?, size.parse().ok()))
}
