//! Stores a run's changes, with its nodes by the way that has room for them.

use std::collections::VecDeque;
use std::time::Duration;

use argosy_core::{Phase, Workflow};
use argosy_engine::{Event, Write};
use argosy_runtime::nodes::{Packed, StoreError, UnpackedNodes};
use argosy_runtime::{ApiRequest, Backoff, Object, Resource};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::{Driver, RETRY_DELAY, Services, Stage};
use crate::handle::{Message, RunHandle};
use crate::metrics::Progress;
use crate::patch::{Draft, Placement, Receipt, WriteError};

/// How long an offloaded version is kept after the next is stored, for clients that have just read the workflow.
const READERS_GRACE: Duration = Duration::from_secs(30);
/// The reason of the event that says why a workflow makes no progress.
pub(super) const DATABASE_WAIT: &str = "WorkflowWaitingForDatabase";

/// The write in flight.
pub(super) struct Writing {
    progress: Progress,
    /// Gives it up, unless its patch is on its way.
    pub(super) abandon: CancellationToken,
}

/// The versions that a run has offloaded. Each is a whole copy of the nodes, so waiting minutes for the gc-controller's
/// sweep could cost the database gigabytes.
#[derive(Default)]
pub(super) struct Offloads {
    current: Option<String>,
    /// With when each was replaced.
    replaced: VecDeque<(Instant, String)>,
}

impl Offloads {
    /// Notes the version that the workflow refers to now, and returns those that nobody needs any more.
    fn stored(&mut self, version: String, now: Instant) -> Vec<String> {
        self.replaced.extend(self.current.take().map(|old| (now, old)));
        // A version is a hash of the nodes, so it comes back if they do.
        self.replaced.retain(|(_, old)| *old != version);
        self.current = Some(version);
        let expired = self.replaced.partition_point(|(since, _)| *since + READERS_GRACE <= now);
        self.replaced.drain(..expired).map(|(_, old)| old).collect()
    }
}

impl Driver {
    pub(super) fn write(&mut self, run: &RunHandle, write: &Write) {
        let (services, version, progress) =
            (self.services.clone(), self.versions.current().to_owned(), Progress::of(write));
        let draft = self.with_run(|active| match active.shape.refusal() {
            // A final status must not pass for whole without its nodes.
            Some(reason) if progress.is_final() => Err(reason.to_owned()),
            _ => Ok(active.shape.draft(
                write,
                &version,
                |size| services.nodes.keeps_plain(size),
                || active.nodes_json.take().map_or_else(|| active.run.nodes_json(), |ready| *ready),
            )),
        });
        let draft = match draft {
            Some(Ok(draft)) => draft,
            Some(Err(reason)) => return self.stage = Stage::Failing(Phase::Error, reason),
            None => return,
        };
        let (run, abandon, is_final) = (run.clone(), CancellationToken::new(), progress.is_final());
        if let Some(trace) = &mut self.trace {
            trace.writing(&self.id, write);
        }
        self.writing = Some(Writing { progress, abandon: abandon.clone() });
        let bucket_guard = self.bucket_guard.clone();
        let store = async move {
            let outcome =
                bucket_guard.run(store(&services, bucket_guard.ending(), &run, draft, is_final, &abandon)).await;
            run.post(Message::Written(outcome.unwrap_or(Err(WriteError::Abandoned))));
        };
        tokio::spawn(store.in_current_span());
    }

    pub(super) fn written(&mut self, outcome: Result<Receipt, WriteError>) {
        let progress = self.writing.take().map(|writing| writing.progress).unwrap_or_default();
        if let Some(trace) = &mut self.trace {
            trace.written(outcome.as_ref().err().map(WriteError::to_string).as_deref());
        }
        match outcome {
            Ok(Receipt { version, placement }) => {
                self.progress_metrics.cannot_write = false;
                if progress.ends_node {
                    self.progress_metrics.progressed();
                }
                self.versions.wrote(version);
                self.tally.stored(&self.id, progress);
                if let Some(placement) = placement {
                    self.placed(placement);
                }
                self.tell(Event::Written);
            }
            Err(_) if !matches!(self.stage, Stage::Running(_)) => {}
            // A patch may also be refused for not fitting another's change. Failing is conditional too, and finds out.
            Err(error) if error.is_refusal() => self.stage = Stage::Failing(Phase::Error, error.to_string()),
            Err(error) => self.write_failed(&error),
        }
    }

    pub(super) fn write_failed(&mut self, error: &WriteError) {
        if error.is_overtaken() {
            tracing::debug!(%error, "restoring after a conflict");
        } else {
            // The status cannot say so, since it is what cannot be stored.
            if !std::mem::replace(&mut self.progress_metrics.cannot_write, true) {
                self.services.notices.warn(&self.id, "WorkflowWaiting", error.to_string());
            }
            tracing::error!(%error, "a write failed; trying again shortly");
        }
        self.stage = Stage::Stale(Instant::now() + if error.is_overtaken() { Duration::ZERO } else { RETRY_DELAY });
    }

    fn placed(&mut self, placement: Placement) {
        let Stage::Running(active) = &mut self.stage else { return };
        active.shape.placed(&placement);
        match placement {
            Placement::Compressed { warning: None } => {}
            Placement::Compressed { warning: Some(warning) } => {
                if !std::mem::replace(&mut self.has_warned_of_size, true) {
                    tracing::warn!("{warning}");
                }
                self.tell(Event::SizeWarning(warning));
            }
            Placement::Offloaded { version } => {
                for expired in active.offloads.stored(version, Instant::now()) {
                    self.discard(expired);
                }
            }
            Placement::Refused { reason } => {
                tracing::error!("{reason}");
                self.tell(Event::TooLarge(reason));
            }
        }
    }

    /// It ends well within the grace, so it cannot take a version that is saved again meanwhile.
    fn discard(&self, version: String) {
        let (nodes, id) = (self.services.nodes.clone(), self.id.clone());
        self.services.background.spawn(async move {
            if !matches!(timeout(READERS_GRACE / 2, nodes.discard(&id.uid, &version, READERS_GRACE)).await, Ok(Ok(())))
            {
                tracing::debug!(version, "an old version of the nodes is left to the sweep");
            }
        });
    }
}

/// Sending the patch twice is safe: if the first one landed unknown to us, the second is a conflict.
async fn store(
    services: &Services,
    ending: &CancellationToken,
    run: &RunHandle,
    mut draft: Draft,
    is_final: bool,
    abandon: &CancellationToken,
) -> Result<Receipt, WriteError> {
    let (id, mut placement) = (run.workflow(), None);
    if let Some(unpacked) = draft.take_unpacked_nodes(&id.namespace, &id.uid) {
        // Boxed, so that the many writes that only patch stay small.
        let packed = abandon.run_until_cancelled(Box::pin(pack(services, ending, run, unpacked))).await.flatten();
        placement = Some(match packed.ok_or(WriteError::Abandoned)? {
            Ok(packed) => draft.place(packed),
            Err(error) if is_final => return Err(WriteError::Nodes(error)),
            Err(error) => Placement::Refused { reason: error.to_string() },
        });
    }
    let request = ApiRequest::json_patch(Resource::of::<Workflow>(), &id.namespace, &id.name, draft.finish());
    let request = request.without_warnings().metadata_only();
    let reply = services.client.send_with_retry(&request).await?;
    Ok(Receipt { version: Object::parse(reply)?.header.resource_version, placement })
}

/// Waits for as long as the database is away, or until the bucket must go.
async fn pack(
    services: &Services,
    ending: &CancellationToken,
    run: &RunHandle,
    mut unpacked: UnpackedNodes,
) -> Option<Result<Packed, StoreError>> {
    let mut backoff = Backoff::default();
    loop {
        match services.nodes.pack(&unpacked).await {
            Err(error) if error.is_transient() && backoff.is_fresh() => {
                tracing::warn!(%error, "waiting for the database");
                services.notices.warn(run.workflow(), DATABASE_WAIT, error.to_string());
            }
            Err(error) if error.is_transient() => tracing::debug!(%error, "still waiting for the database"),
            outcome => return Some(outcome),
        }
        unpacked.was_offloaded = true;
        ending.run_until_cancelled(backoff.wait()).await?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_goes_only_once_it_has_been_out_of_use_for_the_grace() {
        let (mut offloads, start) = (Offloads::default(), Instant::now());
        let mut stored = |version: &str, second| offloads.stored(version.into(), start + Duration::from_secs(second));
        assert!(stored("a", 0).is_empty() && stored("b", 100).is_empty() && stored("c", 110).is_empty());
        assert_eq!(stored("a", 140), ["b"]);
        assert_eq!(stored("a", 200), ["c"]);
        assert!(stored("d", 300).is_empty());
        assert_eq!(stored("e", 330), ["a"]);
    }
}
