//! A token bucket that serves its waiters in order.

use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

/// A waiter looks again this often, so that even the slowest rate gives a duration that fits.
const LONGEST_SLEEP: f64 = 3600.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub per_second: f64,
    pub burst: u32,
}

/// The rate comes with each call, since settings change. A waiter that gives up uses no token.
#[derive(Debug, Default)]
pub struct RateLimiter(Mutex<Bucket>);

#[derive(Debug, Default)]
struct Bucket {
    spent: f64,
    counted: Option<Instant>,
}

impl RateLimiter {
    /// Takes a token if there is one and nobody waits.
    pub fn try_take(&self, rate: Rate) -> bool {
        self.0.try_lock().is_ok_and(|mut bucket| bucket.take(rate).is_ok())
    }

    pub async fn take(&self, rate: Rate) {
        let mut bucket = self.0.lock().await;
        while let Err(wait) = bucket.take(rate) {
            tokio::time::sleep(wait).await;
        }
    }
}

impl Bucket {
    fn take(&mut self, rate: Rate) -> Result<(), Duration> {
        let now = Instant::now();
        let elapsed = self.counted.replace(now).map_or(0.0, |then| (now - then).as_secs_f64());
        self.spent = (self.spent - elapsed * rate.per_second).max(0.0);
        let lacking = self.spent + 1.0 - f64::from(rate.burst.max(1));
        if lacking <= 1e-9 {
            self.spent += 1.0;
            return Ok(());
        }
        Err(Duration::from_secs_f64((lacking / rate.per_second).clamp(0.001, LONGEST_SLEEP)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_passes_and_the_rest_keep_the_rate() {
        let (limiter, rate) = (RateLimiter::default(), Rate { per_second: 2.0, burst: 3 });
        assert_eq!((0..5).filter(|_| limiter.try_take(rate)).count(), 3);
        let start = Instant::now();
        for _ in 0..4 {
            limiter.take(rate).await;
        }
        assert_eq!(start.elapsed().as_secs(), 2);
    }
}
