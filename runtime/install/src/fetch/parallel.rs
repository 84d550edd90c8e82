//! Fetches the later parts of a file over more connections, while the first is being read.
//!
//! The extra connections copy bytes into a scratch file and decide nothing. Whatever one of them
//! fails to bring, the first connection fetches as if they were not there.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use super::ranges::{CONNECTIONS, ROUND_TRIP, join};
use super::source::Source;
use crate::error::Result;
use crate::sync::lock;

/// Larger files are cut into more pieces, so that unpacking keeps pace with fetching.
const LARGEST_PIECE: u64 = 32 << 20;
/// How long an extra connection may be silent while its bytes are awaited.
const PATIENCE: Duration = Duration::from_secs(2);

/// The ranges to request, for the sorted parts of a file that are `wanted`.
fn pieces(wanted: &[Range<u64>]) -> Vec<Range<u64>> {
    let runs = join(wanted);
    let total: u64 = runs.iter().map(|run| run.end - run.start).sum();
    let size = total.div_ceil(CONNECTIONS as u64).clamp(ROUND_TRIP, LARGEST_PIECE);
    let cut = |run: &Range<u64>| {
        let (start, end) = (run.start, run.end);
        let step = (end - start).div_ceil((end - start).div_ceil(size));
        (start..end).step_by(step as usize).map(move |start| start..end.min(start + step))
    };
    runs.iter().flat_map(cut).collect()
}

struct Piece {
    range: Range<u64>,
    /// The scratch file holds the piece up to here.
    filled: u64,
    owner: Owner,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Nobody,
    Extra,
    First,
}

struct Shared {
    scratch: File,
    pieces: Mutex<Vec<Piece>>,
    changed: Condvar,
}

pub(super) struct Parallel {
    first: Box<dyn Source>,
    shared: Arc<Shared>,
    has_started: bool,
}

impl Parallel {
    /// Reads the sorted parts of `first` that are `wanted`, by way of `scratch`.
    pub(super) fn new(first: Box<dyn Source>, wanted: &[Range<u64>], scratch: File) -> Self {
        let piece = |range: Range<u64>| Piece { filled: range.start, range, owner: Owner::Nobody };
        let pieces = Mutex::new(pieces(wanted).into_iter().map(piece).collect());
        Self {
            first,
            shared: Arc::new(Shared { scratch, pieces, changed: Condvar::new() }),
            has_started: false,
        }
    }

    /// Opens the extra connections. The first has been answered by now, so it cannot be the one
    /// that a server with a limit on connections turns away.
    fn start(&mut self) {
        self.has_started = true;
        let extras = lock(&self.shared.pieces).len().min(CONNECTIONS).saturating_sub(1);
        for source in (0..extras).filter_map(|_| self.first.connect_again()) {
            let shared = self.shared.clone();
            let started = std::thread::Builder::new()
                .name("hrx-range".into())
                .spawn(move || shared.fill(source));
            if let Err(error) = started {
                log::debug!("going on with fewer connections: {error}");
            }
        }
    }

    /// Leaves everything that is still to come to the first connection.
    fn dismiss_extras(&self) {
        for piece in lock(&self.shared.pieces).iter_mut() {
            (piece.owner, piece.filled) = (Owner::First, piece.range.start);
        }
    }
}

impl Source for Parallel {
    fn read_at(&mut self, wanted: Range<u64>, buffer: &mut [u8]) -> Result<usize> {
        let (offset, mut pieces) = (wanted.start, lock(&self.shared.pieces));
        let at = pieces.partition_point(|piece| piece.range.end <= offset);
        if !pieces.get(at).is_some_and(|piece| piece.range.contains(&offset)) {
            drop(pieces);
            return self.first.read_at(wanted, buffer);
        }
        while pieces[at].filled <= offset && pieces[at].owner != Owner::First {
            let filled = pieces[at].filled;
            if pieces[at].owner == Owner::Extra {
                let unchanged = |pieces: &mut Vec<Piece>| {
                    pieces[at].filled == filled && pieces[at].owner == Owner::Extra
                };
                let waited = self.shared.changed.wait_timeout_while(pieces, PATIENCE, unchanged);
                pieces = waited.unwrap_or_else(PoisonError::into_inner).0;
            }
            if pieces[at].filled == filled {
                pieces[at].owner = Owner::First;
            }
        }
        let (filled, end) = (pieces[at].filled, pieces[at].range.end);
        drop(pieces);
        let room = buffer.len() as u64;
        if filled > offset {
            match self
                .shared
                .scratch
                .read_at(&mut buffer[..room.min(filled - offset) as usize], offset)
            {
                Ok(read) if read > 0 => return Ok(read),
                failed => log::debug!("cannot read a fetched range back: {failed:?}"),
            }
        }
        let read =
            self.first.read_at(offset..end, &mut buffer[..room.min(end - offset) as usize])?;
        if !self.has_started {
            self.start();
        }
        Ok(read)
    }

    fn size(&self) -> Option<u64> {
        self.first.size()
    }

    fn stop_using_ranges(&mut self) -> bool {
        self.dismiss_extras();
        self.first.stop_using_ranges()
    }
}

impl Drop for Parallel {
    fn drop(&mut self) {
        self.dismiss_extras();
    }
}

impl Shared {
    /// Copies pieces from `source` until none is left, or one fails.
    fn fill(&self, mut source: Box<dyn Source>) {
        let (mut buffer, mut from) = (vec![0; 128 << 10], 0);
        while let Some((at, mut rest)) = self.claim(from) {
            from = at + 1;
            while !rest.is_empty() {
                let room = (rest.end - rest.start).min(buffer.len() as u64) as usize;
                let read =
                    source.read_at(rest.clone(), &mut buffer[..room]).unwrap_or_else(|error| {
                        log::debug!("an extra connection gives up: {}", error.message());
                        0
                    });
                // Writing under the lock means that nothing is written after a dismissal.
                let piece = &mut lock(&self.pieces)[at];
                self.changed.notify_all();
                if read == 0
                    || piece.owner != Owner::Extra
                    || self.scratch.write_all_at(&buffer[..read], rest.start).is_err()
                {
                    piece.owner = Owner::First;
                    return;
                }
                rest.start += read as u64;
                piece.filled = rest.start;
            }
        }
    }

    fn claim(&self, from: usize) -> Option<(usize, Range<u64>)> {
        let mut pieces = lock(&self.pieces);
        let at = from + pieces[from..].iter().position(|piece| piece.owner == Owner::Nobody)?;
        pieces[at].owner = Owner::Extra;
        Some((at, pieces[at].range.clone()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    #[test]
    fn a_large_file_is_shared_out_evenly_and_a_small_one_is_not() {
        let frames = |count, size| Vec::from_iter((0..count).map(|n| n * size..(n + 1) * size));
        assert_eq!(pieces(&frames(15, 4 * MIB)), frames(6, 10 * MIB));
        assert_eq!(pieces(&frames(10, 1000)), frames(1, 10_000));
        assert_eq!(pieces(&[]), []);
    }

    #[test]
    fn only_small_gaps_are_fetched_to_spare_requests() {
        let scattered = |gap| Vec::from_iter((0..200).map(|n| n * gap..n * gap + 1000));
        assert_eq!(pieces(&scattered(2000)).len(), 1);
        assert_eq!(pieces(&scattered(2000)[..8]).len(), CONNECTIONS);
        assert_eq!(pieces(&scattered(3 * MIB)), scattered(3 * MIB));
        assert_eq!(pieces(&scattered(2000)[..3]), scattered(2000)[..3]);
    }
}
