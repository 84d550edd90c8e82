//! A response's body as the file's own bytes, whatever a server or proxy wrapped them in.

use std::io::{self, Cursor, Read};
use std::sync::Arc;
use std::time::{Duration, Instant};

use reqwest::Response;
use reqwest::header::CONTENT_ENCODING;

use super::http::{FIRST_NOTICE, Http};
use crate::error::NetworkFault;
use crate::event::Reporter;

/// Enough of a body to decode its first bytes: a zstd block holds up to 128 KiB.
const PEEK: u64 = 256 << 10;
/// A server that sends less than this within the idle limit is given up on.
const PROGRESS: usize = 16 << 10;

pub(super) type Body = Box<dyn Read + Send>;
type Decode = fn(Body) -> io::Result<Body>;

struct Chunks {
    http: Arc<Http>,
    reporter: Reporter,
    location: String,
    response: Option<Response>,
    chunk: Body,
    /// The bytes that have come since the last whole [`PROGRESS`], and the time spent on them.
    received: usize,
    waited: Duration,
}

impl Chunks {
    fn next_chunk(&mut self, mut response: Response) -> Result<(), NetworkFault> {
        if self.waited > self.http.idle_limit {
            return Err(NetworkFault::TooSlow(self.http.idle_limit.as_secs()));
        }
        let start = Instant::now();
        let next = async move { Ok(response.chunk().await?.map(|chunk| (response, chunk))) };
        let next = self.http.wait(&self.location, &self.reporter, Duration::ZERO, next)?;
        let Some((response, chunk)) = next else {
            return Ok(());
        };
        let (before, notice) = (self.waited, 4 * FIRST_NOTICE);
        (self.received, self.waited) = (self.received + chunk.len(), before + start.elapsed());
        if self.received >= PROGRESS {
            (self.received, self.waited) = (0, Duration::ZERO);
        } else if before < notice && self.waited >= notice {
            let (location, bytes, seconds) = (&self.location, self.received, self.waited.as_secs());
            self.reporter
                .note(format_args!("waiting for {location}: {bytes} bytes in {seconds} s"));
        }
        (self.response, self.chunk) = (Some(response), Box::new(Cursor::new(chunk)));
        Ok(())
    }
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.chunk.read(buffer)?;
            match self.response.take_if(|_| read == 0 && !buffer.is_empty()) {
                Some(response) => self.next_chunk(response).map_err(io::Error::other)?,
                None => return Ok(read),
            }
        }
    }
}

/// The fault behind a failed read of a [`Body`].
pub(super) fn fault(error: io::Error) -> NetworkFault {
    error.downcast().unwrap_or_else(|error| NetworkFault::Interrupted(error.to_string()))
}

/// A compression that can be undone.
struct Encoding {
    labels: &'static [&'static str],
    /// The endings of files that are themselves compressed this way, and their first bytes.
    endings: &'static [&'static str],
    magic: &'static [u8],
    decode: Decode,
}

const ENCODINGS: [Encoding; 3] = [
    Encoding {
        labels: &["gzip", "x-gzip"],
        endings: &[".gz", ".tgz", ".crate"],
        magic: &[0x1f, 0x8b],
        decode: |body| Ok(Box::new(flate2::read::MultiGzDecoder::new(body))),
    },
    Encoding {
        labels: &["zstd"],
        endings: &[".zst"],
        magic: &[0x28, 0xb5, 0x2f, 0xfd],
        decode: |body| Ok(Box::new(zstd::Decoder::new(body)?)),
    },
    Encoding {
        labels: &["deflate"],
        endings: &[],
        magic: &[],
        decode: |body| Ok(Box::new(flate2::read::ZlibDecoder::new(body))),
    },
];

fn label(response: &Response) -> String {
    let label = response.headers().get(CONTENT_ENCODING).map(|label| label.as_bytes());
    String::from_utf8_lossy(label.unwrap_or_default()).trim().to_ascii_lowercase()
}

fn encoding(response: &Response) -> Option<&'static Encoding> {
    let label = label(response);
    ENCODINGS.iter().find(|known| label.split(',').any(|part| known.labels.contains(&part.trim())))
}

/// Whether the body is passed on as it comes, so that its offsets are the file's.
pub(super) fn is_plain(response: &Response) -> bool {
    encoding(response).is_none()
}

pub(super) fn open(
    http: &Arc<Http>,
    location: &str,
    response: Response,
    reporter: &Reporter,
) -> Result<Body, NetworkFault> {
    let (label, encoding) = (label(&response), encoding(&response));
    let mut body: Body = Box::new(Chunks {
        http: http.clone(),
        reporter: reporter.clone(),
        location: location.to_owned(),
        response: Some(response),
        chunk: Box::new(io::empty()),
        received: 0,
        waited: Duration::ZERO,
    });
    let Some(Encoding { endings, magic, decode, .. }) = encoding else {
        if !["", "identity"].contains(&label.as_str()) {
            reporter.note(format_args!(
                "{location} is labelled with the encoding {label:?}, which is not known, so its digest will decide"
            ));
        }
        return Ok(body);
    };
    // Servers also put the label on bytes that they have not changed, so decoding is tried first.
    let mut head = Vec::new();
    body.by_ref().take(PEEK).read_to_end(&mut head).map_err(fault)?;
    let is_compressed_file =
        endings.iter().any(|ending| location.trim_end_matches(')').ends_with(ending));
    let mut start = vec![0; if is_compressed_file { magic.len() } else { 1 }];
    let decoded = decode(Box::new(Cursor::new(head.clone())))
        .and_then(|mut decoded| decoded.read_exact(&mut start));
    let body = Box::new(Cursor::new(head).chain(body));
    if decoded.is_ok() && (!is_compressed_file || start == *magic) {
        decode(body).map_err(|_| NetworkFault::Encoding(label))
    } else {
        log::debug!("{location} is labelled {label:?}, but is taken as it is");
        Ok(body)
    }
}
