//! When a failed request is sent again.

use std::time::{Duration, SystemTime};

use reqwest::Response;
use reqwest::header::RETRY_AFTER;

use super::http::header;
use crate::error::{Error, NetworkFault, Result};
use crate::event::Reporter;

/// Retries in a row that bring no new byte.
const RETRIES: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The longest `Retry-After` that is honoured. After a longer one, the next source is tried.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// A failed attempt.
pub(super) struct Failure {
    pub(super) fault: NetworkFault,
    retry_after: Option<Duration>,
    /// Bytes had been arriving. One connection may hang where a new one works.
    pub(super) was_flowing: bool,
}

impl From<NetworkFault> for Failure {
    fn from(fault: NetworkFault) -> Self {
        Self { fault, retry_after: None, was_flowing: false }
    }
}

impl Failure {
    /// The failure that `response`'s status stands for.
    pub(super) fn of(response: &Response) -> Self {
        let retry_after = header(response, RETRY_AFTER).and_then(|value| {
            let until =
                || httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now()).ok();
            value.parse().ok().map(Duration::from_secs).or_else(until)
        });
        Self { retry_after, ..NetworkFault::Status(response.status().as_u16()).into() }
    }
}

/// Runs `attempt` on `location` until it works, fails for good, or has had its retries.
pub(super) fn retry<T>(
    location: &str,
    reporter: &Reporter,
    mut attempt: impl FnMut() -> Result<T, Failure>,
) -> Result<T> {
    let mut retries = 0;
    loop {
        let Failure { fault, retry_after, was_flowing } = match attempt() {
            Ok(done) => return Ok(done),
            Err(failure) => failure,
        };
        let (location, pause) =
            (location.to_owned(), retry_after.unwrap_or(FIRST_PAUSE * 3u32.pow(retries)));
        let may_pass = match fault {
            NetworkFault::Status(404 | 410) => return Err(Error::NotFound { location }),
            NetworkFault::Status(408 | 429 | 500 | 502..=504) | NetworkFault::Interrupted(_) => {
                true
            }
            NetworkFault::Stalled(_) => was_flowing,
            NetworkFault::Connect(_) => retries > 0,
            _ => false,
        };
        if !may_pass || retries == RETRIES || pause > LONGEST_PAUSE {
            return Err(Error::Network { location, fault });
        }
        let seconds = pause.as_secs_f32();
        reporter.note(format_args!("{location}: {fault}; trying again in {seconds:.1} s"));
        std::thread::sleep(pause);
        retries += 1;
    }
}
