//! Which parts of a file are worth a request of their own.

use std::ops::Range;

pub(super) const CONNECTIONS: usize = 6;
/// A round trip costs about as much as this many bytes. No request is made to spare fewer.
pub(super) const ROUND_TRIP: u64 = 2 << 20;

/// What is fetched for the sorted parts of a file that are `wanted`.
pub(crate) fn join(wanted: &[Range<u64>]) -> Vec<Range<u64>> {
    // Small gaps are fetched too, the smallest first, until each connection has one request.
    let mut gaps: Vec<(u64, usize)> =
        (1..wanted.len()).map(|at| (wanted[at].start - wanted[at - 1].end, at)).collect();
    gaps.sort_unstable();
    let (surplus, mut joins) =
        (wanted.len().saturating_sub(CONNECTIONS), vec![false; wanted.len()]);
    // Runs of uneven length take more requests than one run cut evenly, so the gaps that would be
    // left must spare a fair share.
    let small = gaps.iter().map(|(gap, _)| *gap).skip(surplus).filter(|gap| *gap < ROUND_TRIP);
    let total: u64 = wanted.iter().map(|range| range.end - range.start).sum();
    let surplus = if surplus > 0 && small.sum::<u64>() < total / 8 { gaps.len() } else { surplus };
    for (rank, (gap, at)) in gaps.into_iter().enumerate() {
        joins[at] = gap == 0 || (rank < surplus && gap < ROUND_TRIP);
    }
    let mut runs: Vec<Range<u64>> = Vec::new();
    for (range, joins) in wanted.iter().zip(joins) {
        match runs.last_mut() {
            Some(run) if joins => run.end = range.end,
            _ => runs.push(range.clone()),
        }
    }
    runs
}
