//! Waits that grow while something keeps failing.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

const FIRST: Duration = Duration::from_millis(100);
const LONGEST: Duration = Duration::from_secs(10);

/// Doubles from 100 ms to 10 s, less up to a quarter so that those who failed together do not retry together.
#[derive(Debug, Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    pub fn next_delay(&mut self) -> Duration {
        let delay = (FIRST * (1 << self.failures.min(10))).min(LONGEST);
        self.failures = self.failures.saturating_add(1);
        delay - delay / 1024 * u32::from(RandomState::new().hash_one(()) as u8)
    }

    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next_delay()).await;
    }

    /// Whether nothing has failed yet, so that a failure is news.
    pub fn is_fresh(&self) -> bool {
        self.failures == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_grow_to_a_cap() {
        let mut backoff = Backoff::default();
        let delays: Vec<_> = (0..100).map(|_| backoff.next_delay()).collect();
        assert!(delays[..7].is_sorted() && delays[0] <= FIRST);
        assert!(delays[7..].iter().all(|delay| (LONGEST * 3 / 4..=LONGEST).contains(delay)));
    }
}
