//! What keeps a CronWorkflow from running, or has gone wrong with its ticks, with no I/O.

use argosy_engine::schedule::{Backfills, Fate};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::CronReport;
use crate::cron::tick::Tick;
use crate::cron::{Controller, CronView};
use crate::output;

const COMPLETED: &str = "cronworkflows.argoproj.io/completed";
/// A tick that is younger may be about to fire, and this machine's clock may be ahead.
const OVERDUE_AFTER: SignedDuration = SignedDuration::from_secs(30);

/// Scripts match on these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(crate) enum CronReason {
    NoController,
    SpecError,
    NeverFires,
    Stopped,
    Suspended,
    SubmissionError,
    Forbid,
    Backfill,
    When,
    Overdue,
    RunFailed,
    TicksMissed,
}

#[derive(Debug, Serialize)]
pub(crate) struct CronCause {
    pub reason: CronReason,
    pub summary: String,
    pub details: Vec<String>,
    /// The workflow that it is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
    /// The command that removes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repair: Option<String>,
}

impl CronCause {
    fn new(reason: CronReason, summary: impl Into<String>) -> Self {
        Self { reason, summary: summary.into(), details: Vec::new(), workflow: None, repair: None }
    }

    fn detail(mut self, line: impl Into<String>) -> Self {
        self.details.push(line.into());
        self
    }

    fn repair(self, command: impl Into<String>) -> Self {
        Self { repair: Some(command.into()), ..self }
    }
}

pub(super) fn is_stopped(view: &CronView) -> bool {
    view.status.phase == "Stopped" || view.metadata.labels.text(COMPLETED) == Some("true")
}

/// The gravest first.
pub(super) fn find(report: &CronReport, view: &CronView, controller: &Controller, now: Timestamp) -> Vec<CronCause> {
    let overdue = report.due.first().filter(|tick| now.duration_since(tick.time) > OVERDUE_AFTER);
    let is_needed = overdue.is_some() || view.backfills.seen < view.backfills.latest;
    let mut causes = Vec::from_iter(unserved(controller, is_needed));
    causes.extend(halts(view, now));
    if causes.is_empty() {
        causes.extend(obstacle(report, view));
    }
    if let Some(tick) = overdue.filter(|_| causes.is_empty()) {
        causes.push(CronCause::new(CronReason::Overdue, format!("The tick of {} has not fired", tick.date())));
    }
    causes.extend(failures(report).into_iter().chain(losses(report, view)));
    causes
}

fn unserved(controller: &Controller, is_needed: bool) -> Option<CronCause> {
    let is_absent = !controller.is_running && (controller.is_expected || (is_needed && controller.refusal.is_none()));
    let cause = CronCause::new(CronReason::NoController, "No controller is running for it");
    // A Deployment's remedy is a few words, a colon and a command.
    let command = controller.remedy.as_ref().and_then(|remedy| remedy.split_once(": "));
    let cause = cause.repair(command.map_or("argosy doctor", |(_, command)| command));
    is_absent.then(|| CronCause { details: controller.findings.clone(), ..cause })
}

/// What keeps every tick from firing.
fn halts(view: &CronView, now: Timestamp) -> Vec<CronCause> {
    let condition = |kind: &str| view.status.conditions.iter().find(|it| it.kind == kind).map(|it| it.message.as_str());
    let (own, mut causes) = (view.as_argument(), Vec::new());
    let edit = format!("kubectl edit cronworkflow {own}");
    if let Some(problem) = condition("SpecError").or(view.timetable.as_ref().err().map(String::as_str)) {
        causes.push(CronCause::new(CronReason::SpecError, "Its spec is not valid").detail(problem).repair(&edit));
    }
    if view.timetable.as_ref().is_ok_and(|timetable| timetable.next_after(now).is_none()) {
        let cause = CronCause::new(CronReason::NeverFires, "Its schedule never fires");
        causes.push(cause.detail("No month has the day that it names").repair(&edit));
    }
    if is_stopped(view) {
        let [succeeded, failed] = [view.status.succeeded, view.status.failed].map(Option::unwrap_or_default);
        let strategy = view.spec.stop_strategy.iter().map(|it| format!("stopStrategy.expression is {}", it.expression));
        let patch = serde_json::json!({
            "metadata": {"labels": {COMPLETED: null}},
            "status": {"phase": "Active", "succeeded": 0, "failed": 0},
        });
        let summary = format!("It has stopped, after {succeeded} workflows that succeeded and {failed} that failed");
        let cause = strategy.fold(CronCause::new(CronReason::Stopped, summary), CronCause::detail);
        causes.push(cause.repair(format!("kubectl patch cronworkflow {own} --type merge -p '{patch}'")));
    }
    if view.spec.suspend == Some(true) {
        causes.push(CronCause::new(CronReason::Suspended, "It is suspended").repair(format!("argo cron resume {own}")));
    }
    if let Some(message) = condition("SubmissionError") {
        let cause = CronCause::new(CronReason::SubmissionError, "Its last workflow could not be submitted");
        let quotas = format!("kubectl describe resourcequota -n {}", view.metadata.namespace);
        causes.push(cause.detail(message).repair(if message.contains("quota") { quotas } else { edit }));
    }
    causes
}

/// What has kept the latest tick from firing, if it still would.
fn obstacle(report: &CronReport, view: &CronView) -> Option<CronCause> {
    let latest = report.recent.last().and_then(|tick| tick.state);
    let active = view.status.active.iter().find_map(|reference| reference["name"].as_str());
    let is_forbidden =
        report.concurrency_policy == "Forbid" && (latest == Some(Fate::Forbid) || !report.due.is_empty());
    if let Some(name) = active.filter(|_| is_forbidden) {
        let summary = format!("concurrencyPolicy is Forbid, and {name} is still active");
        let cause = CronCause::new(CronReason::Forbid, summary).detail("No tick fires until that workflow ends");
        let cause = cause.repair(format!("argo stop {name} -n {}", view.metadata.namespace));
        return Some(CronCause { workflow: Some(name.to_owned()), ..cause });
    }
    if let Some(run) = view.backfills.running().next().filter(|_| view.backfills.holds_tick) {
        let name = run.name(&view.metadata.name);
        let cause = CronCause::new(CronReason::Backfill, format!("A tick waits for {name}, of a backfill"));
        return Some(CronCause { workflow: Some(name), ..cause.detail("It fires as soon as that workflow ends") });
    }
    let when = view.spec.when.get().filter(|_| latest == Some(Fate::When))?;
    Some(CronCause::new(CronReason::When, "`when` was false at the last tick").detail(when))
}

fn failures(report: &CronReport) -> Option<CronCause> {
    let backfilled = report.backfill.iter().flat_map(|backfill| &backfill.failed);
    let mut failed: Vec<_> = report.recent.iter().filter(|tick| tick.repair.is_some()).chain(backfilled).collect();
    failed.sort_by_key(|tick| tick.time);
    failed.dedup();
    let (latest, earlier) = failed.split_last()?;
    let mut cause = CronCause::new(CronReason::RunFailed, format!("The run of {} failed", latest.date()));
    if !earlier.is_empty() {
        let dates = Vec::from_iter(earlier.iter().rev().map(|tick| tick.date()));
        cause = cause.detail(format!("Earlier ones that failed: {}", output::some_of(&dates)));
    }
    Some(CronCause { workflow: latest.workflow.clone(), repair: latest.repair.clone(), ..cause })
}

/// The latest ticks in a row that were lost, as far back as they go.
fn losses(report: &CronReport, view: &CronView) -> Option<CronCause> {
    let last = report.recent.iter().rfind(|tick| tick.is_lost())?;
    let timetable = view.timetable.as_ref().ok()?;
    let before = timetable.back_from(last.time).map(|time| view.tick(time)).take_while(Tick::is_lost);
    let (count, first) = before.take(Backfills::MAX_TICKS).enumerate().last()?;
    let summary = match count {
        0 => format!("The tick of {} did not run", last.date()),
        _ => format!("{} ticks from {} to {} did not run", count + 1, first.date(), last.date()),
    };
    Some(CronCause::new(CronReason::TicksMissed, summary).repair(view.backfill_command(first.time, last.time)))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cron::tests::{day, view};

    /// As it is an hour after the tick of this day, with a controller that runs.
    fn report(view: &CronView, number: i64) -> CronReport {
        let mut controller = Controller::default();
        controller.is_running = true;
        CronReport::new(view, &controller, day(number) + SignedDuration::from_hours(1))
    }

    fn reasons(report: &CronReport) -> Vec<CronReason> {
        report.causes.iter().map(|cause| cause.reason).collect()
    }

    #[test]
    fn one_that_is_on_schedule_has_no_cause_and_shows_its_ticks() {
        let report = report(&view(json!({}), &[Fate::Succeeded, Fate::Running]), 3);
        assert_eq!((reasons(&report), &report.repair, report.due.len()), (vec![], &None, 0));
        assert!(report.recent.iter().chain(&report.next).map(|tick| tick.time).eq((2..=6).map(day)));
    }

    #[test]
    fn each_state_of_the_spec_is_a_cause() {
        for (spec, fate, expected) in [
            (json!({"suspend": true}), Fate::Suspended, CronReason::Suspended),
            (json!({"schedules": ["0 0 30 2 *"]}), Fate::Succeeded, CronReason::NeverFires),
            (json!({"schedules": 7}), Fate::Succeeded, CronReason::SpecError),
            (json!({"when": "false"}), Fate::When, CronReason::When),
        ] {
            assert_eq!(reasons(&report(&view(spec, &[fate]), 2)), [expected]);
        }
    }

    #[test]
    fn a_tick_that_does_not_fire_is_put_down_to_a_workflow_or_the_controller() {
        let mut view = view(json!({"concurrencyPolicy": "Forbid"}), &[Fate::Running]);
        assert_eq!(reasons(&report(&view, 3)), [CronReason::Overdue]);
        assert_eq!(reasons(&CronReport::new(&view, &Controller::default(), day(4))), [CronReason::NoController]);
        view.status.active.push(json!({"name": "job-2"}));
        assert_eq!(reasons(&report(&view, 2)), []);
        assert_eq!(report(&view, 3).repair.unwrap(), "argo stop job-2 -n team");
    }

    #[test]
    fn missed_ticks_are_a_cause_until_a_backfill_has_them() {
        let mut view = view(json!({}), &[&[Fate::Succeeded][..], &[Fate::Missed; 15], &[Fate::Succeeded]].concat());
        let expected = "argosy backfill job -n team --from 2026-03-03T00:00:00Z --to 2026-03-17T00:00:00Z";
        assert_eq!(report(&view, 18).repair.unwrap(), expected);
        view.backfills.runs = format!("{}+86400*15=Succeeded/1", day(3).as_second()).parse().unwrap();
        assert_eq!(reasons(&report(&view, 18)), []);
    }
}
