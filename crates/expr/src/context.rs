//! The time and the randomness that an evaluation may read, both given by the caller.

use jiff::Timestamp;

/// The time and the seed for evaluations. The same two give the same results.
#[derive(Clone, Debug)]
pub struct Context {
    now: Timestamp,
    state: u64,
    impure: bool,
}

impl Context {
    pub fn new(now: Timestamp, seed: u64) -> Self {
        Self { now, state: seed, impure: false }
    }

    /// Whether any evaluation has read the time or the seed, so that its result cannot be derived again.
    pub fn is_impure(&self) -> bool {
        self.impure
    }

    pub(crate) fn now(&mut self) -> Timestamp {
        self.impure = true;
        self.now
    }

    /// The next number of a SplitMix64 sequence. It is not fit for secrets.
    pub(crate) fn random(&mut self) -> u64 {
        self.impure = true;
        self.state = self.state.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.state ^ (self.state >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub(crate) fn random_below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.random()) * u128::from(bound)) >> 64) as u64
    }
}
