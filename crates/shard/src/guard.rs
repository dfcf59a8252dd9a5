//! One grant of one bucket, and the work that is done under it.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::Load;

/// How long work may take to store what it has, while the rest of its bucket waits.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct BucketGrant {
    pub(super) bucket: u32,
    pub(super) epoch: u64,
    ending: CancellationToken,
    overdue: CancellationToken,
    work: TaskTracker,
    events: AtomicU64,
    bytes: AtomicU64,
    objects: AtomicI64,
}

/// Keeps a bucket from being handed to another replica for as long as it lives.
#[derive(Clone, Debug)]
pub struct BucketGuard {
    grant: Arc<BucketGrant>,
    _work: TaskTrackerToken,
}

impl BucketGrant {
    pub(super) fn begin(bucket: u32, epoch: u64, shutdown: &CancellationToken) -> Arc<Self> {
        let (ending, overdue, work) = (shutdown.child_token(), CancellationToken::new(), TaskTracker::new());
        let (events, bytes, objects) = Default::default();
        Arc::new(Self { bucket, epoch, ending, overdue, work, events, bytes, objects })
    }

    /// Tells the holders of this grant's guards to stop. The future is ready once all guards are dropped.
    pub(super) fn end(self: Arc<Self>) -> impl Future<Output = u32> {
        self.ending.cancel();
        self.work.close();
        let bucket = self.bucket;
        async move {
            if timeout(FLUSH_TIMEOUT, self.work.wait()).await.is_err() {
                tracing::warn!(bucket, "giving up before everything is stored; the next owner derives it");
                self.overdue.cancel();
                self.work.wait().await;
            }
            bucket
        }
    }

    pub(super) fn count_event(&self, bytes: usize) {
        self.events.fetch_add(1, Relaxed);
        self.bytes.fetch_add(bytes as u64, Relaxed);
    }

    pub(super) fn count_objects(&self, change: i64) {
        self.objects.fetch_add(change, Relaxed);
    }

    /// The load since the last call, which was this long ago.
    pub(super) fn take_load(&self, elapsed: Duration) -> Load {
        let rate = |count: &AtomicU64| (count.swap(0, Relaxed) as f64 / elapsed.as_secs_f64() * 100.0).round() / 100.0;
        Load { events: rate(&self.events), bytes: rate(&self.bytes), objects: self.objects.load(Relaxed).max(0) as f64 }
    }
}

impl BucketGuard {
    /// The token is taken first, so that a grant which ends meanwhile waits for it or is seen to have ended.
    pub(super) fn of(grant: &Arc<BucketGrant>) -> Option<Self> {
        let work = grant.work.token();
        (!grant.ending.is_cancelled()).then(|| Self { grant: grant.clone(), _work: work })
    }

    pub fn bucket(&self) -> u32 {
        self.grant.bucket
    }

    /// Grows each time the bucket is granted.
    pub fn epoch(&self) -> u64 {
        self.grant.epoch
    }

    /// Cancelled when the bucket must go, and at shutdown. Work then starts nothing, awaits its requests and stores
    /// what it has.
    pub fn ending(&self) -> &CancellationToken {
        &self.grant.ending
    }

    /// Runs the work, but drops it if it is still going 10 s after [`Self::ending`] was cancelled.
    pub fn run<F: Future>(&self, work: F) -> impl Future<Output = Option<F::Output>> {
        // Boxed, since each `async fn` that takes a future has room for it twice.
        self.grant.overdue.run_until_cancelled(Box::pin(work))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_bucket_goes_only_after_its_work_has_ended_and_takes_no_more() {
        let (grant, started) = (BucketGrant::begin(3, 1, &CancellationToken::new()), Instant::now());
        let guard = BucketGuard::of(&grant).unwrap();
        tokio::spawn(async move {
            guard.ending().cancelled().await;
            tokio::time::sleep(Duration::from_secs(2)).await;
        });
        let ended = grant.clone().end();
        assert!(BucketGuard::of(&grant).is_none());
        assert_eq!((ended.await, started.elapsed()), (3, Duration::from_secs(2)));
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_cannot_end_is_dropped() {
        let (grant, started) = (BucketGrant::begin(3, 1, &CancellationToken::new()), Instant::now());
        let guard = BucketGuard::of(&grant).unwrap();
        let work = tokio::spawn(async move { guard.run(std::future::pending::<()>()).await });
        grant.end().await;
        assert_eq!((work.await.unwrap(), started.elapsed()), (None, FLUSH_TIMEOUT));
    }
}
