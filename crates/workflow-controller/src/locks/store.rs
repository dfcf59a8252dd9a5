//! Where the ledgers are kept.

use std::sync::Mutex;

use argosy_engine::ledger::{Key, MemoryStore, Outcome, Snapshot, Swap};
use argosy_runtime::lock;

pub(crate) trait Store: Send + Sync {
    /// Tries once. If that is not confirmed, it reads the ledger, for as long as that takes.
    fn swap(&self, swap: Swap) -> impl Future<Output = Outcome> + Send;

    /// Each ledger that is there at the start, and then each change. Cancelling it loses nothing.
    fn next_change(&self) -> impl Future<Output = (Key, Snapshot)> + Send;
}

/// For a sole replica. It needs no rights, and the statuses rebuild it after a restart.
#[derive(Default)]
pub(crate) struct InMemory(Mutex<MemoryStore>);

impl Store for InMemory {
    async fn swap(&self, swap: Swap) -> Outcome {
        lock(&self.0).swap(swap)
    }

    /// Nobody else writes.
    async fn next_change(&self) -> (Key, Snapshot) {
        std::future::pending().await
    }
}
