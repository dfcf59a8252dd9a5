//! `argosy why` for a CronWorkflow: gathers what keeps it from running, and what became of its ticks.

mod causes;
mod text;

use std::collections::BTreeSet;

use argosy_engine::schedule::{self, Fate};
use argosy_repair::Tree;
use argosy_runtime::ApiRequest;
use jiff::Timestamp;
use serde::Serialize;

pub(crate) use self::causes::{CronCause, CronReason};
use super::report::Report;
use super::{Arguments, Inquiry};
use crate::cluster::Cluster;
use crate::cluster::store::WORKFLOWS;
use crate::cron::tick::{Tally, Tick};
use crate::cron::{self, CRONS, Controller, CronView};
use crate::{Outcome, output};

const RECENT_TICKS: usize = 10;
const NEXT_TICKS: usize = 3;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct CronReport {
    /// Always `CronWorkflow`, since a bare name may give the report of a workflow.
    pub kind: &'static str,
    pub namespace: String,
    pub name: String,
    pub schedules: Vec<String>,
    pub timezone: String,
    pub concurrency_policy: String,
    /// The gravest first. There is none if all is well.
    pub causes: Vec<CronCause>,
    /// The latest ticks that have fired or been skipped, earliest first.
    pub recent: Vec<Tick>,
    /// The latest ticks that have come, and have neither fired nor been skipped.
    pub due: Vec<Tick>,
    pub next: Vec<Tick>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub backfill: Option<BackfillSummary>,
    /// The report of the active workflow that ticks wait for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocker: Option<Report>,
    /// The report of the latest failed workflow that still exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest_failure: Option<Report>,
    pub notes: Vec<String>,
    /// The command for the gravest cause that has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<String>,
}

/// The backfills that are under way, or else the latest.
#[derive(Debug, Serialize)]
pub(crate) struct BackfillSummary {
    pub first: Tick,
    pub last: Tick,
    pub tally: Tally,
    pub failed: Vec<Tick>,
    /// What keeps its queue from moving.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub waiting: Option<String>,
}

/// Answers if the argument names a CronWorkflow: by its kind, or by a bare name that no workflow has.
pub(super) async fn answer(cluster: &Cluster, arguments: &Arguments) -> anyhow::Result<Option<Outcome>> {
    let (given, namespace) = (arguments.workflow.as_str(), cluster.namespace());
    let exists = async |resource| {
        matches!(cluster.bytes(&ApiRequest::get(resource, namespace, given).metadata_only()).await, Ok(Some(_)))
    };
    let name = match cron::without_kind(given) {
        Some(name) => name,
        None if !given.contains(['/', '@']) && exists(CRONS).await && !exists(WORKFLOWS).await => given,
        None => return Ok(None),
    };
    let progress = output::progress("Reading the CronWorkflow");
    let report = gather(cluster, namespace, name, Some(arguments)).await?;
    drop(progress);
    arguments.output.print(&report, || report.text())?;
    Ok(Some(Outcome::findings_if(!report.causes.is_empty())))
}

/// Reads all that the report has. Without the command's `flags`, it looks into one cause of a failure and reads no log.
pub(crate) async fn gather(
    cluster: &Cluster,
    namespace: &str,
    name: &str,
    flags: Option<&Arguments>,
) -> anyhow::Result<CronReport> {
    let brief = Arguments { max_causes: 1, ..Arguments::default() };
    let flags = flags.unwrap_or(&brief);
    let cron = cron::read(cluster, namespace, name).await?;
    let controller =
        Controller::find(cluster, &cron.object.metadata, flags.store.controller_namespace.as_deref()).await;
    let mut view = CronView::new(cron, &controller.zone());
    let blindness = view.list_workflows(cluster).await;
    let mut report = CronReport::new(&view, &controller, Timestamp::now());
    report.notes.extend(blindness);

    if let Some(cause) = report.causes.iter_mut().find(|cause| cause.reason == CronReason::Overdue) {
        let warnings = cluster.warnings(namespace, "CronWorkflow", name, &view.metadata.uid).await;
        cause.details.extend(warnings.iter().flatten().map(ToString::to_string));
    }
    let blocker = report.causes.iter().find(|cause| matches!(cause.reason, CronReason::Forbid | CronReason::Backfill));
    let blocker = blocker.and_then(|cause| cause.workflow.clone());
    let mut failed =
        view.workflows.keys().rev().map(|time| view.tick(*time)).filter(|it| it.state == Some(Fate::Failed));
    let failed = failed.find_map(|tick| tick.workflow);
    for (name, place) in [(blocker, &mut report.blocker), (failed, &mut report.latest_failure)] {
        let Some(name) = name else { continue };
        match cluster.get(&ApiRequest::get(WORKFLOWS, namespace, &name)).await {
            Ok(Some(workflow)) => {
                let mut inquiry = Inquiry::new(cluster, flags);
                let subject = inquiry.subject(workflow).await;
                let causes = inquiry.causes(&subject, &Tree::new(&subject.status.nodes)).await;
                *place = Some(Report::new(&subject, causes, inquiry.notes, inquiry.now));
            }
            Ok(None) => {}
            Err(error) => report.notes.push(format!("Cannot read the workflow {name}: {error}")),
        }
    }
    Ok(report)
}

impl CronReport {
    /// All but what the workflows' own reports say.
    fn new(view: &CronView, controller: &Controller, now: Timestamp) -> Self {
        let ticks = |times: Vec<Timestamp>| Vec::from_iter(times.into_iter().map(|time| view.tick(time)));
        let timetable = view.timetable.as_ref().ok().filter(|_| !causes::is_stopped(view));
        let due = timetable.iter().flat_map(|it| it.back_from(now)).take_while(|time| *time > view.settled());
        let mut due = ticks(due.take(RECENT_TICKS).collect());
        due.retain(|tick| tick.state.is_none());
        due.reverse();
        let after = |time: Timestamp| timetable?.next_after(time);
        let next = std::iter::successors(after(now), |time| after(*time)).take(NEXT_TICKS);
        let mut report = Self {
            kind: "CronWorkflow",
            namespace: view.metadata.namespace.to_string(),
            name: view.metadata.name.to_string(),
            schedules: schedule::texts(&view.spec).map(String::from).collect(),
            timezone: view.zone_name().to_owned(),
            concurrency_policy: view.spec.concurrency_policy.get().unwrap_or("Allow").to_owned(),
            causes: Vec::new(),
            recent: ticks(recent(view)),
            due,
            next: ticks(next.collect()),
            backfill: BackfillSummary::of(ticks(view.latest_backfill()), view),
            blocker: None,
            latest_failure: None,
            notes: Vec::new(),
            repair: None,
        };
        report.causes = causes::find(&report, view, controller, now);
        report.repair = report.causes.iter().find_map(|cause| cause.repair.clone());
        if !controller.is_running && report.causes.iter().all(|cause| cause.reason != CronReason::NoController) {
            report.notes.push(match &controller.refusal {
                Some(error) => format!("Cannot tell whether a controller is running: {error}"),
                None => "No Lease or Deployment shows a controller for it".to_owned(),
            });
        }
        report.notes.extend(view.damage.iter().map(|damage| format!("Cannot read the record of backfills: {damage}")));
        report
    }
}

/// The ticks that the log or a workflow shows. Before the log begins, the schedule says when they were.
fn recent(view: &CronView) -> Vec<Timestamp> {
    let logged = view.log.iter().rev().take(RECENT_TICKS).map(|(time, _)| time);
    let live = view.workflows.iter().filter(|(_, (entry, _))| entry.backfill == 0).map(|(time, _)| *time);
    let until = view.log.iter().map(|(time, _)| time).take(1).chain(view.last_fired()).min();
    let earlier = view.timetable.iter().zip(until).flat_map(|(timetable, until)| timetable.back_from(until));
    let earlier = earlier.take_while(|time| *time > view.created).take(RECENT_TICKS);
    let all = BTreeSet::from_iter(logged.chain(live).chain(earlier).chain(view.last_fired()));
    all.iter().skip(all.len().saturating_sub(RECENT_TICKS)).copied().collect()
}

impl BackfillSummary {
    fn of(ticks: Vec<Tick>, view: &CronView) -> Option<Self> {
        let record = &view.backfills;
        let unseen = (record.seen < record.latest).then(|| "no controller has taken it up".to_owned());
        Some(Self {
            first: ticks.first()?.clone(),
            last: ticks.last()?.clone(),
            tally: Tally::of(&ticks),
            waiting: unseen.or_else(|| record.waiting.clone()).filter(|_| !record.queue.is_empty()),
            failed: ticks.into_iter().filter(|tick| tick.repair.is_some()).collect(),
        })
    }
}
