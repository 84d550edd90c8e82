//! The free ranges of some blocks of memory.

use std::collections::{BTreeMap, BTreeSet};

/// A block's number and an offset in it.
pub(super) type Place = (u64, u64);

/// Best fit, with neighbours merged. Each step costs the logarithm of the number of ranges.
#[derive(Default)]
pub(super) struct FreeSpace {
    by_place: BTreeMap<Place, u64>,
    by_size: BTreeSet<(u64, Place)>,
}

impl FreeSpace {
    /// Takes the start of the smallest range that has room.
    pub fn take(&mut self, bytes: u64) -> Option<Place> {
        let &(size, (block, offset)) = self.by_size.range((bytes, (0, 0))..).next()?;
        self.remove((block, offset));
        if size > bytes {
            self.insert((block, offset + bytes), size - bytes);
        }
        Some((block, offset))
    }

    /// Frees a range, and returns the size that it has together with its free neighbours.
    pub fn give(&mut self, (block, mut offset): Place, mut bytes: u64) -> u64 {
        bytes += self.remove((block, offset + bytes));
        let before = self.by_place.range((block, 0)..(block, offset)).next_back();
        if let Some((&(_, start), &size)) = before
            && start + size == offset
        {
            bytes += self.remove((block, start));
            offset = start;
        }
        self.insert((block, offset), bytes);
        bytes
    }

    /// Removes the range that starts here and returns its size, or zero if there is none.
    pub fn remove(&mut self, place: Place) -> u64 {
        let Some(size) = self.by_place.remove(&place) else { return 0 };
        self.by_size.remove(&(size, place));
        size
    }

    fn insert(&mut self, place: Place, bytes: u64) {
        self.by_place.insert(place, bytes);
        self.by_size.insert((bytes, place));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), failure_persistence: None, ..Default::default() })]

        #[test]
        fn ranges_never_overlap_and_merge_back_into_whole_blocks(
            steps in prop::collection::vec((1..20u64, any::<Option<usize>>()), 1..80),
        ) {
            let (mut space, mut taken) = (FreeSpace::default(), Vec::<(Place, u64)>::new());
            space.give((0, 0), 64);
            space.give((1, 0), 64);
            for (bytes, release) in steps {
                if let Some(index) = release.and_then(|index| index.checked_rem(taken.len())) {
                    let (place, bytes) = taken.swap_remove(index);
                    space.give(place, bytes);
                }
                for _ in 0..2 {
                    let Some((block, offset)) = space.take(bytes) else { break };
                    let apart = |&((other, start), size): &(Place, u64)| {
                        other != block || start + size <= offset || offset + bytes <= start
                    };
                    prop_assert!(offset + bytes <= 64 && taken.iter().all(apart));
                    taken.push(((block, offset), bytes));
                }
            }
            for (place, bytes) in taken {
                space.give(place, bytes);
            }
            prop_assert_eq!(Vec::from_iter(space.by_size), [(64, (0, 0)), (64, (1, 0))]);
        }
    }
}
