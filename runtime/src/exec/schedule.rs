//! Ordering a graph's nodes by the memory that they read and write.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

/// One node's use of a range of bytes.
#[derive(Clone, Debug)]
pub(super) struct Use {
    /// Identifies the allocation.
    pub memory: usize,
    pub bytes: Range<u64>,
    pub writes: bool,
}

/// The first stages in which a span of bytes may next be read, and next be written.
#[derive(Clone, Copy, Default)]
struct Free {
    read: usize,
    write: usize,
}

/// Puts each node in the first stage after every earlier node that it conflicts with.
#[derive(Default)]
pub(super) struct Schedule {
    /// For each allocation, its spans by their start. Each runs up to the next.
    spans: HashMap<usize, BTreeMap<u64, Free>>,
}

impl Schedule {
    /// Places the next node and returns its stage.
    pub fn place(&mut self, uses: &[Use]) -> usize {
        let mut stage = 0;
        for used in uses {
            let spans = self.spans.entry(used.memory).or_default();
            for edge in [used.bytes.start, used.bytes.end] {
                let state = spans.range(..=edge).next_back().map(|(_, free)| *free);
                spans.insert(edge, state.unwrap_or_default());
            }
            for (_, free) in spans.range(used.bytes.clone()) {
                stage = stage.max(if used.writes { free.write } else { free.read });
            }
        }
        for used in uses {
            for (_, free) in
                self.spans.entry(used.memory).or_default().range_mut(used.bytes.clone())
            {
                free.write = free.write.max(stage + 1);
                if used.writes {
                    free.read = stage + 1;
                }
            }
        }
        stage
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
            |(memory, start, len, writes)| Use { memory, bytes: start..start + len, writes },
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
