//! The only source of randomness: SplitMix64, written out so that no upgrade can change what a seed means.

use std::{
    ops::Range,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::Duration,
};

pub struct Chance(AtomicU64);

impl Chance {
    pub fn new(seed: u64) -> Self {
        Self(seed.into())
    }

    fn next(&self) -> u64 {
        let state = self.0.load(Relaxed).wrapping_add(0x9e37_79b9_7f4a_7c15);
        self.0.store(state, Relaxed);
        let mixed = (state ^ state >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ mixed >> 31
    }

    pub fn within(&self, range: Range<u64>) -> u64 {
        range.start + self.next() % (range.end - range.start)
    }

    pub fn below(&self, bound: usize) -> usize {
        self.within(0..bound as u64) as usize
    }

    /// Odds of zero mean never.
    pub fn one_in(&self, odds: u64) -> bool {
        odds > 0 && self.within(0..odds) == 0
    }

    pub fn pick<T: Clone>(&self, items: &[T]) -> Option<T> {
        items.get(self.below(items.len().max(1))).cloned()
    }

    pub fn millis(&self, range: Range<u64>) -> Duration {
        Duration::from_millis(self.within(range))
    }
}
