//! Spreading the making of inputs and answers over the host's cores.

use std::{panic, thread};

/// The results of `work` for 0 up to `count`, joined in that order.
pub(super) fn flat_map<T: Clone + Send>(
    count: usize,
    work: impl Fn(usize) -> Vec<T> + Sync,
) -> Vec<T> {
    if count == 1 {
        return work(0);
    }
    let each = count.div_ceil(thread::available_parallelism().map_or(1, usize::from)).max(1);
    let part = |start: usize| Vec::from_iter((start..count.min(start + each)).map(&work));
    thread::scope(|scope| {
        let others: Vec<_> =
            (each..count).step_by(each).map(|start| scope.spawn(move || part(start))).collect();
        let mut parts = part(0);
        for other in others {
            parts.extend(other.join().unwrap_or_else(|cause| panic::resume_unwind(cause)));
        }
        parts.concat()
    })
}
