//! Writes the `.tar.zst`. The tar is read and hashed in order; only compression runs in parallel,
//! one frame to a thread, so the number of threads cannot show in the bytes.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Mutex;

use hrx_install::Digest;
use hrx_install::digest::Hasher;
use hrx_install::error::IoContext;
use hrx_install::manifest::layout::{self, Span};
use hrx_install::manifest::{Archive, Compressor, Entry, Frame, Kind};
use hrx_install::sync::lock;
use hrx_tools::terminal;

use super::{Options, PackError, frames};

/// Gives the tar frame by frame, and fills in each file's digest as it passes.
struct TarReader<'a> {
    stage: &'a Path,
    entries: &'a mut [Entry],
    spans: Vec<Span>,
    /// Each frame's index and end.
    frames: std::iter::Enumerate<std::vec::IntoIter<u64>>,
    position: u64,
    /// The entry at `position`.
    entry: usize,
    /// Its file, where an earlier frame began it.
    open: Option<(File, Hasher)>,
    hasher: Hasher,
}

impl TarReader<'_> {
    /// Puts the next frame into `tar`, and gives its index.
    fn next(&mut self, tar: &mut Vec<u8>) -> Result<Option<usize>, PackError> {
        let Some((index, end)) = self.frames.next() else {
            return Ok(None);
        };
        let start = std::mem::replace(&mut self.position, end);
        let here = |offset: u64| (offset.clamp(start, end) - start) as usize;
        tar.clear();
        tar.resize(here(end), 0);
        while let Some(span) = self.spans.get(self.entry).filter(|span| span.start < end) {
            let entry = &mut self.entries[self.entry];
            if span.start >= start {
                tar[here(span.start)..here(span.data.start)]
                    .copy_from_slice(&layout::header(entry));
            }
            if let Kind::File { sha256, .. } = &mut entry.kind {
                let path = self.stage.join(&entry.path);
                let (mut file, mut hasher) = match self.open.take() {
                    Some(open) => open,
                    None => (File::open(&path).doing("read", &path)?, Hasher::default()),
                };
                let data = &mut tar[here(span.data.start)..here(span.data.end)];
                match file.read_exact(data) {
                    Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                        return Err(PackError::Changed(path));
                    }
                    read => read.doing("read", &path)?,
                }
                hasher.update(data);
                if span.end > end {
                    self.open = Some((file, hasher));
                    break;
                } else if file.read(&mut [0]).doing("read", &path)? > 0 {
                    return Err(PackError::Changed(path));
                }
                *sha256 = hasher.finish();
            }
            self.entry += 1;
        }
        self.hasher.update(&tar);
        Ok(Some(index))
    }
}

/// Writes frames in order, whichever is finished first.
struct FrameWriter<'a> {
    file: &'a File,
    early: BTreeMap<usize, (Frame, Vec<u8>)>,
    written: Vec<Frame>,
    hasher: Hasher,
}

impl FrameWriter<'_> {
    fn add(&mut self, index: usize, frame: Frame, bytes: Vec<u8>) -> std::io::Result<()> {
        self.early.insert(index, (frame, bytes));
        while let Some((frame, bytes)) = self.early.remove(&self.written.len()) {
            self.file.write_all(&bytes)?;
            self.hasher.update(&bytes);
            self.written.push(frame);
        }
        Ok(())
    }
}

/// Writes the archive of `entries` into `file`, which errors call `name`, and sets their digests.
pub fn write(
    stage: &Path,
    entries: &mut [Entry],
    (file, name): (&File, &Path),
    options: &Options,
) -> Result<Archive, PackError> {
    let spans = layout::spans(entries);
    let ends = frames::cut(entries, &spans);
    let tar_size = ends.last().copied().unwrap_or(0);
    let jobs = options
        .jobs
        .or(std::thread::available_parallelism().ok())
        .map_or(1, usize::from)
        .min(ends.len());
    let frames = ends.into_iter().enumerate();
    let reader = Mutex::new(TarReader {
        stage,
        entries,
        spans,
        frames,
        position: 0,
        entry: 0,
        open: None,
        hasher: Hasher::default(),
    });
    let writer = Mutex::new(FrameWriter {
        file,
        early: BTreeMap::new(),
        written: Vec::new(),
        hasher: Hasher::default(),
    });
    let failure = Mutex::new(None);
    let bar = terminal::bar("packing", tar_size);

    let work = || -> Result<(), PackError> {
        let mut compressor = zstd::bulk::Compressor::new(options.level).doing("compress", name)?;
        let mut tar = Vec::new();
        while lock(&failure).is_none() {
            let Some(index) = lock(&reader).next(&mut tar)? else {
                break;
            };
            let bytes = compressor.compress(&tar).doing("compress", name)?;
            let frame = Frame {
                size: bytes.len() as u64,
                tar_size: tar.len() as u64,
                sha256: Digest::of(&bytes),
            };
            bar.inc(frame.tar_size);
            lock(&writer).add(index, frame, bytes).doing("write", name)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        for _ in 0..jobs {
            scope.spawn(|| work().unwrap_or_else(|error| _ = lock(&failure).get_or_insert(error)));
        }
    });
    if let Some(error) = lock(&failure).take() {
        return Err(error);
    }
    let (reader, writer) = (lock(&reader), lock(&writer));
    Ok(Archive {
        file: String::new(),
        size: writer.written.iter().map(|frame| frame.size).sum(),
        sha256: writer.hasher.clone().finish(),
        tar_size,
        tar_sha256: reader.hasher.clone().finish(),
        compressor: Compressor {
            name: "zstd".into(),
            version: zstd::zstd_safe::version_string().into(),
            level: options.level,
        },
        frames: writer.written.clone(),
    })
}
