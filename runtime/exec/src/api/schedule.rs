//! Ordering a graph's nodes by the memory that they read and write.

use std::collections::HashMap;
use std::ops::Range;

/// One node's use of a range of bytes.
#[derive(Clone, Debug)]
pub(crate) struct Use {
    /// Identifies the allocation.
    pub memory: usize,
    /// The size of the allocation.
    pub size: u64,
    /// Not empty.
    pub bytes: Range<u64>,
    pub writes: bool,
}

/// The first stages in which some bytes may next be read, and next be written.
#[derive(Clone, Copy, Default)]
struct Free {
    read: u32,
    write: u32,
}

impl Free {
    fn latest(self, other: Self) -> Self {
        Self { read: self.read.max(other.read), write: self.write.max(other.write) }
    }
}

/// A node of a segment tree over an allocation's bytes. Its halves are made when they are needed.
#[derive(Clone, Copy, Default)]
struct Span {
    /// From the uses that cover all of it.
    whole: Free,
    /// From those, and from the uses of any part of it.
    any: Free,
    /// Where its two halves are in [`Schedule::spans`], once it has them.
    halves: Option<u32>,
}

/// Puts each node in the first stage after every earlier node that it conflicts with. A use costs
/// the logarithm of its allocation's size, however many earlier uses it overlaps.
#[derive(Default)]
pub(crate) struct Schedule {
    /// For each allocation, the span of all its bytes.
    roots: HashMap<usize, usize>,
    spans: Vec<Span>,
}

/// Splits at a power of two, so that aligned ranges end high in the tree.
fn halves(extent: Range<u64>) -> [Range<u64>; 2] {
    let middle = extent.start + (1 << (extent.end - extent.start - 1).ilog2());
    [extent.start..middle, middle..extent.end]
}

fn covers(bytes: &Range<u64>, extent: &Range<u64>) -> bool {
    bytes.start <= extent.start && extent.end <= bytes.end
}

fn overlaps(bytes: &Range<u64>, extent: &Range<u64>) -> bool {
    bytes.start < extent.end && extent.start < bytes.end
}

impl Schedule {
    /// Places the next node and returns its stage.
    pub fn place(&mut self, uses: &[Use]) -> usize {
        let mut stage = 0;
        for used in uses {
            let root = self.root(used);
            let free = self.free(root, 0..used.size, &used.bytes);
            stage = stage.max(if used.writes { free.write } else { free.read });
        }
        for used in uses {
            let free = Free { read: if used.writes { stage + 1 } else { 0 }, write: stage + 1 };
            let root = self.root(used);
            self.postpone(root, 0..used.size, &used.bytes, free);
        }
        stage as usize
    }

    fn root(&mut self, used: &Use) -> usize {
        *self.roots.entry(used.memory).or_insert_with(|| {
            self.spans.push(Span::default());
            self.spans.len() - 1
        })
    }

    /// When those of `bytes` that lie in the span `at` are free.
    fn free(&self, at: usize, extent: Range<u64>, bytes: &Range<u64>) -> Free {
        let span = self.spans[at];
        let Some(first) = span.halves.filter(|_| !covers(bytes, &extent)) else { return span.any };
        let parts =
            (first as usize..).zip(halves(extent)).filter(|(_, half)| overlaps(bytes, half));
        parts.map(|(at, half)| self.free(at, half, bytes)).fold(span.whole, Free::latest)
    }

    /// Makes those of `bytes` that lie in the span `at` free no sooner than `free`.
    fn postpone(&mut self, at: usize, extent: Range<u64>, bytes: &Range<u64>, free: Free) {
        let next = self.spans.len();
        let span = &mut self.spans[at];
        span.any = span.any.latest(free);
        if covers(bytes, &extent) {
            span.whole = span.whole.latest(free);
            return;
        }
        let first = *span.halves.get_or_insert(next as u32) as usize;
        if first == next {
            self.spans.extend([Span::default(); 2]);
        }
        for (at, half) in (first..).zip(halves(extent)).filter(|(_, half)| overlaps(bytes, half)) {
            self.postpone(at, half, bytes, free);
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn conflict(a: &[Use], b: &[Use]) -> bool {
        let clash = |a: &Use, b: &Use| {
            a.memory == b.memory
                && (a.writes || b.writes)
                && a.bytes.start < b.bytes.end
                && b.bytes.start < a.bytes.end
        };
        a.iter().any(|a| b.iter().any(|b| clash(a, b)))
    }

    fn node() -> impl Strategy<Value = Vec<Use>> {
        let one = (0..3usize, 0..24u64, 1..8u64, any::<bool>()).prop_map(
            |(memory, start, len, writes)| Use {
                memory,
                size: 30 + memory as u64,
                bytes: start..start + len,
                writes,
            },
        );
        prop::collection::vec(one, 0..4)
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn each_node_follows_its_conflicts_and_nothing_else(nodes in prop::collection::vec(node(), 1..30)) {
            let mut schedule = Schedule::default();
            let stages: Vec<_> = nodes.iter().map(|uses| schedule.place(uses)).collect();
            for (index, uses) in nodes.iter().enumerate() {
                let after = (0..index).filter(|&earlier| conflict(&nodes[earlier], uses));
                prop_assert_eq!(stages[index], after.map(|earlier| stages[earlier] + 1).max().unwrap_or(0));
            }
        }
    }
}
