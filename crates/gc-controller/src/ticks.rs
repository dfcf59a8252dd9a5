//! Keeps a CronWorkflow's workflow for as long as it is the only sign that its tick has fired, or of how a
//! backfill's run of it ended.

use argosy_core::CronWorkflow;
use argosy_core::keys::annotation;
use argosy_engine::schedule::{BACKFILL, BackfillRun, Backfills};
use argosy_runtime::{ApiError, ApiRequest, Resource};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::record::{Finished, Metadata, Tick};
use crate::shared::Shared;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cron {
    metadata: Metadata,
    status: Value,
}

/// Whether the CronWorkflow lacks a record of this tick, as when the cron-controller died just after it created the
/// workflow.
pub(crate) async fn is_unrecorded(shared: &Shared, workflow: &Finished) -> Result<bool, ApiError> {
    let Some(Tick { cron, cron_uid, backfill, time }) = workflow.tick.as_deref() else { return Ok(false) };
    let owner = match shared.read(ApiRequest::get(Resource::of::<CronWorkflow>(), &workflow.id.namespace, cron)).await {
        Err(error) if error.is_forbidden() => None,
        found => found?.filter(|owner| owner.header.uid == **cron_uid),
    };
    Ok(owner.is_some_and(|owner| match *backfill {
        Some(backfill) => awaits_end(&Metadata::of(&owner), cron_uid, BackfillRun { tick: *time, backfill }),
        None => may_fire(&owner.body, *time, Timestamp::now()),
    }))
}

fn awaits_end(cron: &Metadata, uid: &str, run: BackfillRun) -> bool {
    let record = Backfills::read(cron.annotations.text(BACKFILL), uid).ok().flatten();
    cron.deletion_timestamp.get().is_none() && record.is_some_and(|record| record.awaits_end(run))
}

fn may_fire(cron: &[u8], tick: Timestamp, now: Timestamp) -> bool {
    let Ok(Cron { metadata, status }) = serde_json::from_slice(cron) else { return false };
    let records = [status["lastScheduledTime"].as_str(), metadata.annotations.text(annotation::SKIPPED_UNTIL)];
    let settled = records.into_iter().filter_map(|time| time?.parse().ok()).chain(metadata.creation_timestamp.get());
    metadata.deletion_timestamp.get().is_none() && settled.max() < Some(tick) && tick <= now
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_backfills_workflow_is_needed_until_its_end_is_recorded() {
        let is_needed = |record: Value| {
            let cron = serde_json::from_value(json!({"annotations": {BACKFILL: record.to_string()}})).unwrap();
            awaits_end(&cron, "u", BackfillRun { tick: Timestamp::from_second(50).unwrap(), backfill: 2 })
        };
        for (runs, expected) in
            [("", true), ("50=Failed/1", true), ("50=Running/2", true), ("50=Failed/2", false), ("50=Running/3", false)]
        {
            assert_eq!(is_needed(json!({"uid": "u", "runs": runs})), expected, "{runs}");
        }
        assert!(!is_needed(json!({"uid": "u", "forgotten": 2})) && !is_needed(json!({"uid": "other"})));
    }

    #[test]
    fn a_tick_may_fire_only_until_it_is_recorded() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let may_fire_at_50 = |mut cron: Value| {
            cron["metadata"]["creationTimestamp"] = json!(at(10));
            [5, 50, 101].map(|tick| may_fire(cron.to_string().as_bytes(), at(tick), at(100))) == [false, true, false]
        };
        assert!(may_fire_at_50(json!({"spec": 7})));
        assert!(may_fire_at_50(json!({"status": {"lastScheduledTime": at(49)}})));
        assert!(!may_fire_at_50(json!({"status": {"lastScheduledTime": at(50)}})));
        assert!(!may_fire_at_50(json!({"metadata": {"annotations": {annotation::SKIPPED_UNTIL: at(60)}}})));
        assert!(!may_fire_at_50(json!({"metadata": {"deletionTimestamp": at(60)}})));
    }
}
