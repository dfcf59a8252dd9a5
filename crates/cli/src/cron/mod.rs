//! Reads a CronWorkflow, and tells what became of any of its ticks, for `backfill` and `why`.

mod controller;
pub(crate) mod tick;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, bail};
use argosy_core::keys::{annotation, label};
use argosy_core::{CronSpec, CronStatus, CronWorkflow, ObjectMeta, Time, Workflow};
use argosy_cron_controller::{Cron, fate_of};
use argosy_engine::schedule::{BACKFILL, BackfillRun, Backfills, Entry, Fate, TickLog, Timetable, tick_of};
use argosy_runtime::{ApiRequest, Resource, metadata};
use jiff::Timestamp;
use jiff::tz::TimeZone;

pub(crate) use self::controller::Controller;
use self::tick::Tick;
use crate::cluster::Cluster;
use crate::dates;

pub(crate) const CRONS: Resource = Resource::of::<CronWorkflow>();
const KINDS: [&str; 6] =
    ["cronwf", "cwf", "cronworkflow", "cronworkflows", "cronworkflow.argoproj.io", "cronworkflows.argoproj.io"];

/// A CronWorkflow with the records of its ticks.
pub(crate) struct CronView {
    pub metadata: ObjectMeta,
    pub spec: CronSpec,
    pub status: CronStatus,
    pub created: Timestamp,
    /// Or what is wrong with the spec.
    pub timetable: Result<Timetable, String>,
    /// The zone in which its dates are read and shown.
    pub zone: TimeZone,
    /// Of the ticks that the schedule has settled.
    pub log: TickLog,
    /// It is empty if there is none, or if it is damaged.
    pub backfills: Backfills,
    /// What is wrong with the stored record of the backfills.
    pub damage: Option<String>,
    /// The latest workflow of each tick that still has one, once they have been listed.
    pub workflows: BTreeMap<Timestamp, (Entry, String)>,
}

/// The name in `cronwf/NAME` and its like.
pub(crate) fn without_kind(given: &str) -> Option<&str> {
    given.split_once('/').filter(|(kind, _)| KINDS.contains(&kind.to_lowercase().as_str())).map(|(_, name)| name)
}

/// Its absence is an error, which names one that is spelt nearly so.
pub(crate) async fn read(cluster: &Cluster, namespace: &str, name: &str) -> Result<Cron> {
    let found = cluster.bytes(&ApiRequest::get(CRONS, namespace, name)).await;
    if let Some(json) = found.with_context(|| format!("cannot read the CronWorkflow {namespace}/{name}"))? {
        return Cron::read(&json)
            .map_err(|error| anyhow!("cannot decode the CronWorkflow {namespace}/{name}: {error}"));
    }
    match cluster.nearest_name(CRONS, namespace, name).await {
        Some(near) => bail!("the namespace {namespace} has no CronWorkflow {name:?}. Did you mean {near}?"),
        None => bail!("the namespace {namespace} has no CronWorkflow {name:?}"),
    }
}

impl CronView {
    /// `local` is the controller's zone.
    pub(crate) fn new(cron: Cron, local: &TimeZone) -> Self {
        let created = cron.created();
        let CronWorkflow { metadata, spec, status, .. } = cron.object;
        let spec = spec.unwrap_or_default();
        let timetable = match cron.malformed {
            Some(problem) => Err(problem),
            None => Timetable::new(&spec, created, local)
                .map_err(|errors| Vec::from_iter(errors.iter().map(ToString::to_string)).join("; ")),
        };
        let zone = timetable.as_ref().ok().and_then(|timetable| timetable.zone().cloned());
        let zone = zone.or_else(|| TimeZone::get(spec.timezone.get()?).ok()).unwrap_or_else(|| local.clone());
        let (backfills, damage) = match Backfills::of(&metadata) {
            Ok(record) => (record.unwrap_or_default(), None),
            Err(error) => (Backfills::default(), Some(error.to_string())),
        };
        let (log, status, workflows) = (TickLog::of(&metadata), status.unwrap_or_default(), BTreeMap::new());
        Self { metadata, spec, status, created, timetable, zone, log, backfills, damage, workflows }
    }

    /// Reads its workflows. If they cannot be read, it goes on without them, and returns a note that says so.
    pub(crate) async fn list_workflows(&mut self, cluster: &Cluster) -> Option<String> {
        let request = ApiRequest::list(Resource::of::<Workflow>(), &self.metadata.namespace)
            .query("labelSelector", &format!("{}={}", label::CRON_WORKFLOW, self.metadata.name))
            .metadata_only();
        let listed = cluster.each(&request, |workflow| self.add_workflow(&metadata(&workflow.body))).await;
        listed.err().map(|error| format!("Cannot read its workflows: {error}"))
    }

    fn add_workflow(&mut self, workflow: &ObjectMeta) {
        let run = BackfillRun::of(&workflow.name, workflow.labels.text(BACKFILL));
        let tick = run.map(|run| run.tick).or_else(|| tick_of(&workflow.name, &self.metadata.name));
        let entry = Entry { fate: fate_of(workflow), backfill: run.map_or(0, |run| run.backfill) };
        if let Some(tick) = tick.filter(|_| workflow.owner_references.iter().any(|it| it.uid == self.metadata.uid))
            && self.workflows.get(&tick).is_none_or(|(known, _)| known.backfill < entry.backfill)
        {
            self.workflows.insert(tick, (entry, workflow.name.to_string()));
        }
    }

    pub(crate) fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("the controller's zone")
    }

    /// What follows `argosy backfill` or `argo cron resume`.
    pub(crate) fn as_argument(&self) -> String {
        format!("{} -n {}", self.metadata.name, self.metadata.namespace)
    }

    /// The command that runs these ticks and those between them.
    pub(crate) fn backfill_command(&self, first: Timestamp, last: Timestamp) -> String {
        let [first, last] = [first, last].map(|tick| dates::exact(tick, &self.zone));
        format!("argosy backfill {} --from {first} --to {last}", self.as_argument())
    }

    pub(crate) fn last_fired(&self) -> Option<Timestamp> {
        self.status.last_scheduled_time.and_then(Time::get)
    }

    /// The schedule has fired or skipped every tick up to here.
    pub(crate) fn settled(&self) -> Timestamp {
        let skipped = self.metadata.annotations.text(annotation::SKIPPED_UNTIL).and_then(|text| text.parse().ok());
        self.last_fired().max(skipped).unwrap_or(self.created)
    }

    /// The latest that is known of a tick's runs, or else why the schedule skipped it.
    pub(crate) fn last_run(&self, time: Timestamp) -> Option<Entry> {
        let fired = (self.last_fired() == Some(time)).then_some(Fate::Deleted.into());
        let live = self.workflows.get(&time).map(|(entry, _)| *entry);
        // Of equals the last counts, and a workflow is more recent than any record of it.
        let known = [fired, self.log.get(time), self.backfills.runs.get(time), live];
        known.into_iter().flatten().max_by_key(|entry| (entry.fate.has_fired(), entry.backfill))
    }

    pub(crate) fn tick(&self, time: Timestamp) -> Tick {
        // A tick leaves the queue a moment after its workflow is created.
        let entry = self.backfills.queue.get(time).into_iter().chain(self.last_run(time)).max_by_key(|it| it.backfill);
        let workflow = self.workflows.get(&time).filter(|(live, _)| Some(*live) == entry).map(|(_, name)| name.clone());
        let backfill = entry.map(|entry| entry.backfill).filter(|number| *number > 0);
        let state = entry.map(|entry| entry.fate);
        let has_failed = state == Some(Fate::Failed) || (state == Some(Fate::Deleted) && backfill.is_some());
        let repair = has_failed.then(|| match &workflow {
            Some(name) => format!("argosy retry {name} -n {}", self.metadata.namespace),
            None => format!("{} --rerun failed", self.backfill_command(time, time)),
        });
        Tick { time, local: dates::exact(time, &self.zone), state, backfill, workflow, repair }
    }

    /// The ticks of the backfills that are under way, or else of the latest one, earliest first.
    pub(crate) fn latest_backfill(&self) -> Vec<Timestamp> {
        let Backfills { queue, runs, .. } = &self.backfills;
        let entries = || queue.entries().chain(runs.entries());
        // One that was cancelled before it began has left no entry.
        let latest = entries().map(|entry| entry.backfill).max();
        let unfinished = entries().filter(|entry| entry.fate.is_unfinished());
        let numbers: BTreeSet<_> = unfinished.map(|entry| entry.backfill).chain(latest).collect();
        let ticks = [queue, runs].map(|log| log.select(|entry| numbers.contains(&entry.backfill)));
        let bounded = ticks.into_iter().flat_map(|ticks| ticks.take(10 * Backfills::MAX_TICKS));
        BTreeSet::from_iter(bounded.map(|(time, _)| time)).into_iter().collect()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The midnight in UTC of 1 March 2026, and the seconds of a day.
    pub(crate) const FIRST: i64 = 1_772_323_200;
    pub(crate) const DAY: i64 = 86_400;

    /// Of March 2026.
    pub(crate) fn day(number: i64) -> Timestamp {
        Timestamp::from_second(FIRST + (number - 1) * DAY).unwrap()
    }

    /// A daily CronWorkflow that was created on 1 March, with the fates of the days from the second on in its log.
    pub(crate) fn view(spec: Value, fates: &[Fate]) -> CronView {
        let mut cron = json!({
            "metadata": {"name": "job", "namespace": "team", "uid": "u", "creationTimestamp": day(1)},
            "spec": {"schedules": ["@daily"]},
        });
        cron["spec"].as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
        let mut view = CronView::new(Cron::read(cron.to_string().as_bytes()).unwrap(), &TimeZone::UTC);
        for (number, fate) in (2..).zip(fates) {
            view.log.set(day(number), (*fate).into());
            view.metadata.annotations.insert(annotation::SKIPPED_UNTIL.into(), day(number).to_string());
        }
        view
    }

    #[test]
    fn a_tick_is_as_its_latest_run_left_it_and_its_repair_needs_no_workflow() {
        let mut view = view(json!({}), &[Fate::Failed, Fate::Failed, Fate::Missed, Fate::Running]);
        view.backfills.runs.set(day(3), Entry { fate: Fate::Succeeded, backfill: 1 });
        view.backfills.queue.set(day(4), Entry { fate: Fate::Queued, backfill: 2 });
        view.workflows.insert(day(5), (Fate::Failed.into(), "job-5".into()));
        let states = [2, 3, 4, 5, 6].map(|number| view.tick(day(number)).state);
        assert_eq!(states, [Some(Fate::Failed), Some(Fate::Succeeded), Some(Fate::Queued), Some(Fate::Failed), None]);
        let again = "argosy backfill job -n team --from 2026-03-02T00:00:00Z --to 2026-03-02T00:00:00Z --rerun failed";
        assert_eq!([2, 5].map(|number| view.tick(day(number)).repair.unwrap()), [again, "argosy retry job-5 -n team"]);
    }

    #[test]
    fn dates_are_in_the_zone_that_the_schedule_follows() {
        for (spec, zone) in [
            (json!({}), "UTC"),
            (json!({"timezone": "Europe/Berlin", "schedules": ["@every 1h"]}), "Europe/Berlin"),
            (json!({"timezone": "Europe/Berlin", "schedules": ["CRON_TZ=Asia/Tokyo @daily"]}), "Asia/Tokyo"),
        ] {
            assert_eq!(view(spec, &[]).zone_name(), zone);
        }
    }
}
