//! A file on a server: range requests, resuming, and bounded retries.

use std::io::{self, Read};
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use reqwest::Response;
use reqwest::header::{CONTENT_RANGE, HeaderName, RETRY_AFTER};

use super::Source;
use super::body::{self, Body};
use super::http::Http;
use crate::error::{Error, NetworkFault, Result};
use crate::location::Url;

/// Retries in a row that bring no new byte.
const RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The longest `Retry-After` that is honoured. After a longer one, the next source is tried.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A response that is being read, and the part of the file that it still holds.
struct Open {
    body: Body,
    ahead: Range<u64>,
}

pub(super) struct RemoteFile {
    http: Arc<Http>,
    url: Url,
    open: Option<Open>,
    size: Option<u64>,
    honours_ranges: bool,
    retry_after: Option<Duration>,
    /// Where a body of no stated length last ended too soon.
    ended_at: Option<u64>,
}

impl Source for RemoteFile {
    fn read_at(&mut self, wanted: Range<u64>, buffer: &mut [u8]) -> Result<usize> {
        let mut retries = 0;
        loop {
            let was_flowing = self.open.is_some();
            let fault = match self.try_read(wanted.clone(), buffer) {
                Ok(read) => return Ok(read),
                Err(fault) => fault,
            };
            self.open = None;
            let pause = self.retry_after.take().unwrap_or(FIRST_PAUSE * 3u32.pow(retries));
            let location = self.url.public.clone();
            let may_pass = match fault {
                NetworkFault::Status(404 | 410) => return Err(Error::NotFound { location }),
                NetworkFault::Status(408 | 429 | 500 | 502..=504)
                | NetworkFault::Interrupted(_) => true,
                // One connection may hang where a new one works. A new one that hangs is final.
                NetworkFault::Stalled(_) => was_flowing,
                NetworkFault::Connect(_) => retries > 0,
                _ => false,
            };
            if !may_pass || retries == RETRIES || pause > LONGEST_PAUSE {
                return Err(Error::Network { location, fault });
            }
            self.http.reporter.note(format_args!(
                "{location}: {fault}; trying again in {:.1} s",
                pause.as_secs_f32()
            ));
            std::thread::sleep(pause);
            retries += 1;
        }
    }

    fn size(&self) -> Option<u64> {
        self.size
    }
}

impl RemoteFile {
    pub(super) fn new(http: Arc<Http>, url: Url) -> Self {
        Self {
            http,
            url,
            open: None,
            size: None,
            honours_ranges: true,
            retry_after: None,
            ended_at: None,
        }
    }

    fn try_read(&mut self, wanted: Range<u64>, buffer: &mut [u8]) -> Result<usize, NetworkFault> {
        if self.size.is_some_and(|size| wanted.start >= size) {
            return Ok(0);
        }
        let serves = |open: &Open| {
            open.ahead.contains(&wanted.start)
                && (open.ahead.start == wanted.start || !self.honours_ranges)
        };
        let mut open = match self.open.take().filter(serves) {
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
            return Err(NetworkFault::Interrupted("the body ended early".into()));
        }
        open.ahead.start += read as u64;
        self.open = Some(open);
        Ok(read)
    }

    fn request(&mut self, wanted: Range<u64>) -> Result<Open, NetworkFault> {
        let ranged = self.honours_ranges && wanted != (0..u64::MAX);
        let response = self.http.get(&self.url, ranged.then(|| wanted.clone()))?;
        let plain = body::encoding(&response).is_none();
        let ahead = match response.status().as_u16() {
            200 => {
                self.honours_ranges &= !ranged;
                self.size = response.content_length().filter(|_| plain);
                0..u64::MAX
            }
            206 | 416 if ranged => match content_range(&response)
                .filter(|(range, _)| plain && range.contains(&wanted.start))
            {
                Some((range, size)) => {
                    self.size = size.or(self.size);
                    range
                }
                // A range of re-encoded bytes, or of other bytes than were asked for, is no use.
                None => {
                    self.honours_ranges = false;
                    return self.request(wanted);
                }
            },
            status => {
                self.retry_after = retry_after(&response);
                return Err(NetworkFault::Status(status));
            }
        };
        Ok(Open { body: body::open(&self.http, &self.url.public, response)?, ahead })
    }
}

fn header(response: &Response, name: HeaderName) -> Option<&str> {
    Some(response.headers().get(name)?.to_str().ok()?.trim())
}

/// The range and the file's size in `bytes FIRST-LAST/SIZE`.
fn content_range(response: &Response) -> Option<(Range<u64>, Option<u64>)> {
    let (range, size) = header(response, CONTENT_RANGE)?.strip_prefix("bytes ")?.split_once('/')?;
    let (first, last) = range.split_once('-')?;
    Some((first.parse().ok()?..last.parse::<u64>().ok()?.checked_add(1)?, size.parse().ok()))
}

fn retry_after(response: &Response) -> Option<Duration> {
    let value = header(response, RETRY_AFTER)?;
    let until = || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
    value.parse().ok().map(Duration::from_secs).or_else(until)
}
