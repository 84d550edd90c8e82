//! A loopback HTTP server that serves `dist/`, and misbehaves on request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::{Release, World};

/// A request, and how many bytes of body it was sent.
#[derive(Clone, Debug)]
pub struct Seen {
    /// The path and query.
    pub target: String,
    /// The header lines.
    pub headers: Vec<String>,
    /// Bytes of body sent so far.
    pub sent: usize,
}

impl Seen {
    /// The value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find_map(|line| {
            let (key, value) = line.split_once(": ")?;
            key.eq_ignore_ascii_case(name).then_some(value)
        })
    }

    /// The last component of the path.
    pub fn file(&self) -> &str {
        self.target.split('?').next().unwrap().rsplit('/').next().unwrap()
    }

    /// Whether it asks for a release's archive.
    pub fn is_archive(&self) -> bool {
        self.file().contains(".tar.")
    }

    /// The range that it asks for, of a file of this size.
    pub fn range(&self, size: usize) -> Option<Range<usize>> {
        let (first, last) = self.header("range")?.strip_prefix("bytes=")?.split_once('-')?;
        Some(first.parse().unwrap()..last.parse().map_or(size, |last: usize| size.min(last + 1)))
    }
}

/// What follows the first `cut` bytes of a body.
#[derive(Clone, Copy, PartialEq)]
pub enum Then {
    /// The connection closes.
    Close,
    /// Nothing, until the client hangs up.
    Stall,
    /// Spaces without end, and no length is declared.
    SendForever,
}

/// An answer. A handler gets the honest one, and may change it.
pub struct Reply {
    /// The HTTP status.
    pub status: u16,
    /// The header lines.
    pub headers: Vec<String>,
    /// The whole file.
    pub body: Vec<u8>,
    /// Whether a range request gets only its range.
    pub honour_range: bool,
    /// Where the body breaks off, and how.
    pub cut: Option<(usize, Then)>,
    /// The pause before each piece of the body.
    pub pace: Duration,
    /// The size of a piece.
    pub piece: usize,
}

impl Reply {
    /// Answers with this in place of the file.
    pub fn set(&mut self, status: u16, header: &str, body: &[u8]) {
        (self.status, self.body, self.honour_range) = (status, body.to_vec(), false);
        self.headers = header.lines().map(str::to_owned).collect();
    }
}

/// A server that runs until the process ends.
pub struct Server {
    /// `http://127.0.0.1:PORT`.
    pub base: String,
    seen: Arc<Mutex<Vec<Seen>>>,
}

type Handler = dyn Fn(&Seen, usize, &mut Reply) + Send + Sync;

impl Server {
    /// A server that behaves.
    pub fn honest(world: &World) -> Self {
        Self::start(world, |_, _, _| {})
    }

    /// `handler` gets each request, the number of earlier ones for that file, and the reply.
    pub fn start(
        world: &World,
        handler: impl Fn(&Seen, usize, &mut Reply) + Send + Sync + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            base: format!("http://{}", listener.local_addr().unwrap()),
            seen: Arc::default(),
        };
        let shared = Arc::new((world.path("dist"), server.seen.clone(), handler));
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                std::thread::spawn(move || answer(stream, &shared.0, &shared.1, &shared.2));
            }
        });
        server
    }

    /// The URL of a release's manifest.
    pub fn url(&self, release: &Release) -> String {
        format!("{}/{}", self.base, release.name())
    }

    /// The requests so far.
    pub fn seen(&self) -> Vec<Seen> {
        self.seen.lock().unwrap().clone()
    }

    /// The requests for archives so far.
    pub fn archive_requests(&self) -> Vec<Seen> {
        self.seen().into_iter().filter(Seen::is_archive).collect()
    }

    /// Bytes of all bodies so far.
    pub fn sent(&self) -> usize {
        self.seen().iter().map(|seen| seen.sent).sum()
    }

    /// Waits until an archive has been asked for.
    pub fn wait_for_archive(&self) {
        for _ in 0..6000 {
            if !self.archive_requests().is_empty() {
                return;
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        panic!("nobody asked for the archive");
    }
}

fn answer(
    mut stream: TcpStream,
    root: &Path,
    log: &Mutex<Vec<Seen>>,
    handler: &Handler,
) -> Option<()> {
    let mut lines = BufReader::new(&stream).lines().map_while(Result::ok);
    let target = lines.next()?.split(' ').nth(1)?.to_owned();
    let seen =
        Seen { target, headers: lines.take_while(|line| !line.is_empty()).collect(), sent: 0 };
    let (index, earlier) = {
        let mut log = log.lock().unwrap();
        log.push(seen.clone());
        (log.len() - 1, log.iter().filter(|old| old.file() == seen.file()).count() - 1)
    };
    let body = std::fs::read(root.join(seen.file()));
    let mut reply = Reply {
        status: if body.is_ok() { 200 } else { 404 },
        headers: Vec::new(),
        honour_range: body.is_ok(),
        body: body.unwrap_or_default(),
        cut: None,
        pace: Duration::ZERO,
        piece: 16 << 10,
    };
    handler(&seen, earlier, &mut reply);

    let size = reply.body.len();
    let mut body = &reply.body[..];
    if let Some(range) = seen.range(size).filter(|_| reply.honour_range) {
        reply.status = 206;
        reply.headers.push(format!(
            "Content-Range: bytes {}-{}/{size}",
            range.start,
            range.end - 1
        ));
        body = &body[range];
    }
    let (length, then) = reply.cut.unwrap_or((size, Then::Close));
    if then != Then::SendForever {
        reply.headers.push(format!("Content-Length: {}", body.len()));
    }
    let headers: String = reply.headers.iter().map(|line| format!("{line}\r\n")).collect();
    let head = format!("HTTP/1.1 {} X\r\nConnection: close\r\n{headers}\r\n", reply.status);
    stream.write_all(head.as_bytes()).ok()?;
    let filler = std::iter::repeat(&[b' '; 16 << 10][..]).take_while(|_| then == Then::SendForever);
    for piece in body[..length.min(body.len())].chunks(reply.piece).chain(filler) {
        std::thread::sleep(reply.pace);
        log.lock().unwrap()[index].sent += piece.len();
        stream.write_all(piece).ok()?;
    }
    if then == Then::Stall {
        _ = stream.read(&mut [0]);
    }
    Some(())
}
