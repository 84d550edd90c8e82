//! A response's body as the file's own bytes, whatever a server or proxy wrapped them in.

use std::io::{self, Cursor, Read};
use std::sync::Arc;

use reqwest::Response;
use reqwest::header::CONTENT_ENCODING;

use super::http::Http;
use crate::error::NetworkFault;

/// Enough of a body to decode its first bytes: a zstd block holds up to 128 KiB.
const PEEK: u64 = 256 << 10;

pub(super) type Body = Box<dyn Read + Send>;
type Decode = fn(Body) -> io::Result<Body>;

struct Chunks {
    http: Arc<Http>,
    location: String,
    response: Option<Response>,
    chunk: Body,
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let read = self.chunk.read(buffer)?;
            let Some(mut response) = self.response.take_if(|_| read == 0 && !buffer.is_empty())
            else {
                return Ok(read);
            };
            let next = async move { Ok(response.chunk().await?.map(|chunk| (response, chunk))) };
            if let Some((response, chunk)) =
                self.http.wait(&self.location, next).map_err(io::Error::other)?
            {
                self.response = Some(response);
                self.chunk = Box::new(Cursor::new(chunk));
            }
        }
    }
}

/// The fault behind a failed read of a [`Body`].
pub(super) fn fault(error: io::Error) -> NetworkFault {
    error.downcast().unwrap_or_else(|error| NetworkFault::Interrupted(error.to_string()))
}

/// The encoding that the response claims, if any.
pub(super) fn encoding(response: &Response) -> Option<String> {
    let label = String::from_utf8_lossy(response.headers().get(CONTENT_ENCODING)?.as_bytes())
        .trim()
        .to_ascii_lowercase();
    (!label.is_empty() && label != "identity").then_some(label)
}

pub(super) fn open(
    http: &Arc<Http>,
    location: &str,
    response: Response,
) -> Result<Body, NetworkFault> {
    let label = encoding(&response);
    let chunk = Box::new(io::empty());
    let mut body: Body = Box::new(Chunks {
        http: http.clone(),
        location: location.to_owned(),
        response: Some(response),
        chunk,
    });
    let Some(label) = label else {
        return Ok(body);
    };
    let (magic, endings, decode): (&[u8], &[&str], Decode) = match label.as_str() {
        "gzip" | "x-gzip" => (&[0x1f, 0x8b], &[".gz", ".tgz", ".crate"], |body| {
            Ok(Box::new(flate2::read::MultiGzDecoder::new(body)))
        }),
        "zstd" => {
            (&[0x28, 0xb5, 0x2f, 0xfd], &[".zst"], |body| Ok(Box::new(zstd::Decoder::new(body)?)))
        }
        "deflate" => (&[], &[], |body| Ok(Box::new(flate2::read::ZlibDecoder::new(body)))),
        _ => return Err(NetworkFault::Encoding(label)),
    };
    // Servers also put the label on a file that is itself compressed that way, and change nothing.
    let mut head = Vec::new();
    body.by_ref().take(PEEK).read_to_end(&mut head).map_err(fault)?;
    let wrapped = if endings.iter().any(|ending| location.ends_with(ending)) {
        let mut inner = vec![0; magic.len()];
        let peeked = decode(Box::new(Cursor::new(head.clone())))
            .and_then(|mut decoded| decoded.read_exact(&mut inner));
        peeked.is_ok() && inner == magic
    } else {
        head.starts_with(magic)
    };
    let body = Box::new(Cursor::new(head).chain(body));
    if wrapped { decode(body).map_err(fault) } else { Ok(body) }
}
