//! Decides one reconcile of one CronWorkflow, with no I/O.
//!
//! A tick is *settled* once it has fired or been skipped. The last that fired is `status.lastScheduledTime`, and an
//! annotation has the last that was skipped, so the next reconcile, in any replica, goes on from the later of the two.
//! The ticks of a backfill are apart from all that, and get the room that those of the schedule leave.

mod backfill;
mod log;
mod report;
mod status;
#[cfg(test)]
mod tests;
mod ticks;

use std::collections::BTreeSet;
use std::sync::Arc;

use argosy_core::keys::annotation::SKIPPED_UNTIL;
use argosy_core::{CronSpec, names};
use argosy_engine::schedule::{self, BACKFILL, Backfills, Fate, TICKS, Timetable};
use argosy_expr::{Context, Expression, Tagged, Unresolved, evaluate_when_in};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use self::backfill::Backfiller;
use self::log::Log;
pub(crate) use self::report::{Reason, Report};
pub(crate) use self::status::active;
use self::status::{SPEC_ERROR, SUBMISSION_ERROR, Status};
use self::ticks::{Concurrency, Policy, Span};
use crate::children::{Child, History, State};
use crate::cron::Cron;

const LAST_USED_SCHEDULE: &str = "cronworkflows.argoproj.io/last-used-schedule";
const COMPLETED: &str = "cronworkflows.argoproj.io/completed";

/// The bounds of the wait before a spec that depends on templates is validated again, or a refused tick is tried again.
const RECHECK: (SignedDuration, SignedDuration) = (SignedDuration::from_secs(1), SignedDuration::from_mins(5));

/// What one reconcile leaves for the next. Losing it doubles no tick.
#[derive(Clone, Debug, Default)]
pub(crate) struct CronState {
    /// A hash of the schedules, and their last settled tick. `argo cron update` erases the stored one.
    settled: Option<(u32, Timestamp)>,
    looked: Option<Timestamp>,
    failing_since: Option<Timestamp>,
    /// Since when transient errors or a quota has kept ticks from firing.
    blocked_since: Option<Timestamp>,
    /// The UIDs in the stored `status.active` and those of the backfills' active workflows, in order.
    active: Vec<Box<str>>,
    history: Option<History>,
    /// `argo cron update` erases the stored record too.
    backfills: Option<Arc<Backfills>>,
}

/// What is wrong with the spec.
pub(crate) struct Invalid {
    pub message: String,
    /// A change to a template might mend it.
    pub may_heal: bool,
}

pub(crate) struct Inputs<'a> {
    pub cron: &'a Cron,
    pub invalid: Option<Invalid>,
    pub children: &'a [Child],
    pub state: &'a CronState,
    /// Of schedules that name none.
    pub zone: &'a TimeZone,
    /// When the reconcile was found to be needed.
    pub queued_at: Timestamp,
    pub now: Timestamp,
}

/// A workflow to start.
pub(crate) struct Firing {
    pub tick: Timestamp,
    /// The number of the backfill that asks for it, if the schedule does not.
    pub backfill: Option<u32>,
    /// The names and UIDs of the workflows to terminate first.
    pub replaces: Vec<(String, String)>,
}

pub(crate) enum Outcome {
    Started(Child),
    NameTaken,
    /// With the message for the condition.
    Refused(String),
    /// A full quota, with the message. It may have room later.
    OverQuota(String),
}

pub(crate) struct Conclusion {
    /// A merge patch, on condition of the version that was read. The rest holds only if it succeeds.
    pub patch: Option<Value>,
    pub reports: Vec<Report>,
    pub surplus: Vec<Child>,
    pub state: CronState,
    /// When the next reconcile is due if nothing changes.
    pub requeue_at: Option<Timestamp>,
}

/// Ask [`TickPlanner::next_firing`] and answer with [`TickPlanner::record`] until there is none, then
/// [`TickPlanner::conclude`].
pub(crate) struct TickPlanner<'a> {
    inputs: Inputs<'a>,
    status: Status,
    log: Log,
    backfiller: Backfiller,
    /// Absent if the schedules are not valid.
    rules: Option<Rules<'a>>,
    settled: Timestamp,
    /// Latest first.
    open: Vec<Timestamp>,
    /// Why the earliest of them waits.
    held: Option<Reason>,
    /// Whether the last firing met a full quota.
    is_over_quota: bool,
    reports: Vec<Report>,
    context: Context,
}

struct Rules<'a> {
    spec: &'a CronSpec,
    summary: String,
    timetable: Timetable,
    policy: Policy,
}

impl CronState {
    /// Whether the children are as the last reconcile left them, so that no reconcile is needed for their sake.
    pub(crate) fn agrees_with(&self, children: &[Child]) -> bool {
        let active: BTreeSet<&str> =
            children.iter().filter(|child| child.state == State::Active).map(|child| &*child.uid).collect();
        active.into_iter().eq(self.active.iter().map(|uid| &**uid))
            && self.history.is_none_or(|history| history.surplus(children).is_empty())
    }

    /// Notes that the reconcile which was due at this time has failed, so that its ticks do not count as missed.
    pub(crate) fn note_failure(&mut self, queued_at: Timestamp) {
        self.blocked_since.get_or_insert(queued_at);
    }

    /// The record of the backfills. One that was erased with all our annotations comes back, and one that someone has
    /// removed by itself does not.
    pub(crate) fn backfills(&self, cron: &Cron) -> Option<Backfills> {
        let metadata = &cron.object.metadata;
        let was_erased = metadata.annotations.text(LAST_USED_SCHEDULE).is_none();
        let remembered = || self.backfills.as_deref().filter(|_| was_erased).cloned();
        Backfills::of(metadata).ok().flatten().or_else(remembered)
    }

    pub(crate) fn lists(&self, uid: &str) -> bool {
        self.active.binary_search_by(|listed| (**listed).cmp(uid)).is_ok()
    }
}

impl<'a> TickPlanner<'a> {
    pub(crate) fn new(inputs: Inputs<'a>) -> Self {
        let Inputs { cron, children, state, zone, now, .. } = inputs;
        let metadata = &cron.object.metadata;
        let mut backfiller = Backfiller::new(state.backfills(cron), children);
        let rules = cron.object.spec.as_ref().and_then(|spec| {
            let timetable = Timetable::new(spec, cron.created(), zone).ok()?;
            let policy = Policy::new(spec, schedule::catch_up(metadata).unwrap_or(0), backfiller.is_in_the_way());
            Some(Rules { spec, summary: schedule::summary(spec), timetable, policy })
        });
        if let Some(rules) = &rules {
            backfiller.take_up(&rules.timetable, zone);
        }
        let mut plan = Self {
            log: Log::new(metadata, children, now),
            backfiller,
            status: Status::new(cron.object.status.as_ref(), &metadata.namespace),
            context: Context::new(now, u64::from(names::hash(&metadata.uid)) ^ now.as_nanosecond() as u64)
                .in_zone(zone.clone()),
            inputs,
            rules,
            settled: now,
            open: Vec::new(),
            held: None,
            is_over_quota: false,
            reports: Vec::new(),
        };
        plan.settled = plan.last_settled();
        plan.adopt_unrecorded();
        let has_counted = plan.status.follow(plan.inputs.children);
        // At every reconcile, so that an expression that fails is a SpecError from the start.
        if plan.should_stop() && has_counted {
            plan.stop();
        }
        plan.sort_ticks();
        plan
    }

    pub(crate) fn next_firing(&mut self) -> Option<Firing> {
        self.next_of_schedule().or_else(|| self.next_of_backfill())
    }

    fn next_of_schedule(&mut self) -> Option<Firing> {
        while let Some(&tick) = self.open.last().filter(|_| self.held.is_none()) {
            if self.should_stop() {
                self.stop();
                return None;
            }
            let Some(reason) = self.obstacle(tick) else {
                let replaces = self.concurrency() == Some(Concurrency::Replace);
                let active = active(self.status.get()).filter(|_| replaces);
                let replaces = active.map(|(name, uid)| (name.into(), uid.into())).collect();
                return Some(Firing { tick, backfill: None, replaces });
            };
            self.hold_or_skip(tick, reason);
        }
        None
    }

    /// Someone has asked for these ticks, so `suspend`, `when` and `stopStrategy` have no say. Under `Replace` they take
    /// turns with the schedule's as under `Forbid`, or each would end the one before it.
    fn next_of_backfill(&mut self) -> Option<Firing> {
        let is_exclusive = self.concurrency() != Some(Concurrency::Allow);
        let obstacle = match (&self.inputs.invalid, active(self.status.get()).next()) {
            _ if self.inputs.cron.object.metadata.deletion_timestamp.is_some() => {
                Some("the CronWorkflow is being deleted".to_owned())
            }
            (Some(invalid), _) => Some(format!("{}: {}", Reason::Invalid, invalid.message)),
            (None, Some((name, _))) if is_exclusive => {
                Some(format!("concurrencyPolicy allows one workflow at a time, and {name} is still active"))
            }
            _ => None,
        };
        let run = self.backfiller.next(obstacle, is_exclusive, |tick| self.log.has_fired(tick))?;
        Some(Firing { tick: run.tick, backfill: Some(run.backfill), replaces: Vec::new() })
    }

    /// Records the result of the last firing.
    pub(crate) fn record(&mut self, outcome: Outcome) {
        if self.backfiller.is_firing() {
            return self.backfiller.record(outcome);
        }
        let Some(&tick) = self.open.last() else { return };
        self.is_over_quota = matches!(outcome, Outcome::OverQuota(_));
        match outcome {
            Outcome::Started(child) => {
                self.open.pop();
                self.status.fired(tick, &child);
                self.log.note([tick], Fate::Running);
                self.settled = tick;
            }
            Outcome::NameTaken => self.hold_or_skip(tick, Reason::NameTaken),
            Outcome::Refused(message) | Outcome::OverQuota(message) => {
                self.hold_or_skip(tick, Reason::NotSubmitted(message));
            }
        }
    }

    pub(crate) fn conclude(mut self) -> Conclusion {
        let Inputs { cron, children, state, now, .. } = self.inputs;
        let message = self.inputs.invalid.as_ref().map(|invalid| invalid.message.as_str());
        if self.status.set_condition(SPEC_ERROR, message) {
            self.reports.extend(message.map(|message| Report::Invalid(message.to_owned())));
        }
        let has_work = !self.is_over() || self.backfiller.has_queue();
        let may_heal = self.inputs.invalid.as_ref().is_some_and(|invalid| invalid.may_heal) && has_work;
        let is_refused = matches!(self.held, Some(Reason::NotSubmitted(_)));
        let is_failing = may_heal || is_refused || self.backfiller.is_refused();
        let failing_since = is_failing.then(|| state.failing_since.unwrap_or(now));
        let blocked_since = self.open.last().copied().filter(|_| is_refused && self.is_over_quota);
        let recheck =
            failing_since.and_then(|since| now.checked_add(now.duration_since(since).clamp(RECHECK.0, RECHECK.1)).ok());

        let is_behind_backfill = self.rules.as_ref().is_some_and(|rules| rules.policy.is_behind_backfill);
        self.backfiller.hold_tick(is_behind_backfill && !self.open.is_empty());

        let rules = self.rules.as_ref().filter(|_| !self.is_over());
        let next_tick = rules.and_then(|rules| rules.timetable.next_after(now.max(self.settled)));
        let expiry = self.open.last().filter(|_| self.held.is_some()).and_then(|tick| self.expiry(*tick));
        // A tick outlasts its deadline behind a backfill.
        let expiry = expiry.filter(|expiry| now < *expiry);
        let history = cron.object.spec.as_ref().map(History::of);
        let mut active: Vec<Box<str>> = active(self.status.get()).map(|(_, uid)| uid.into()).collect();
        active.extend(self.backfiller.active().map(Box::from));
        active.sort();
        let backfills = self.backfiller.stored().cloned().map(Arc::new);
        let settled = rules.map(|rules| (names::hash(&rules.summary), self.settled));
        Conclusion {
            patch: self.patch(),
            surplus: history.into_iter().flat_map(|history| history.surplus(children)).cloned().collect(),
            state: CronState { settled, looked: Some(now), failing_since, blocked_since, active, history, backfills },
            requeue_at: [next_tick, expiry, recheck].into_iter().flatten().min(),
            reports: self.reports,
        }
    }

    /// Ticks from before the schedules were set do not count as missed.
    fn last_settled(&self) -> Timestamp {
        let Inputs { cron, state, queued_at, .. } = self.inputs;
        let Some(rules) = &self.rules else { return self.inputs.now };
        let remembered = state.settled.filter(|(hash, _)| *hash == names::hash(&rules.summary)).map(|(_, tick)| tick);
        if self.has_stored_schedule() {
            self.stored_settled().max(remembered).unwrap_or(cron.created())
        } else if cron.is_as_created() {
            cron.created()
        } else {
            remembered.unwrap_or(queued_at).max(self.stored_settled().unwrap_or(Timestamp::MIN))
        }
    }

    fn has_stored_schedule(&self) -> bool {
        let stored = self.inputs.cron.object.metadata.annotations.text(LAST_USED_SCHEDULE);
        self.rules.as_ref().is_some_and(|rules| stored == Some(&rules.summary))
    }

    /// What the next reconcile would find, if the annotation stays as it is.
    fn stored_settled(&self) -> Option<Timestamp> {
        let skipped = self.inputs.cron.object.metadata.annotations.text(SKIPPED_UNTIL);
        self.status.last_fired().max(skipped.and_then(|text| text.parse().ok()))
    }

    /// A child whose tick is not settled was created by a reconcile that did not get to its write.
    fn adopt_unrecorded(&mut self) {
        let Inputs { cron, children, now, .. } = self.inputs;
        let name = &cron.object.metadata.name;
        let ticks = children.iter().filter_map(|child| Some((schedule::tick_of(&child.name, name)?, child)));
        let mut unrecorded: Vec<_> = ticks.filter(|(tick, _)| self.settled < *tick && *tick <= now).collect();
        unrecorded.sort_by_key(|(tick, _)| *tick);
        for (tick, child) in unrecorded {
            self.status.fired(tick, child);
            self.settled = tick;
        }
    }

    fn sort_ticks(&mut self) {
        let Some(rules) = self.rules.as_ref().filter(|_| !self.is_over()) else { return };
        let Inputs { state, queued_at, now, .. } = self.inputs;
        let due = rules.policy.due(&rules.timetable, self.settled, state.blocked_since, queued_at, now);
        self.open = due.open;
        if let Some(missed) = due.missed {
            // This includes ticks that were held until their deadline passed.
            let waited = rules.policy.is_behind_backfill.then_some(Reason::BehindBackfill);
            let reason = self.halt().or_else(|| self.rival()).or(waited);
            self.skip(missed, reason.unwrap_or(Reason::Missed));
        }
    }

    fn is_over(&self) -> bool {
        let metadata = &self.inputs.cron.object.metadata;
        self.status.is_stopped()
            || metadata.labels.text(COMPLETED) == Some("true")
            || metadata.deletion_timestamp.is_some()
    }

    fn should_stop(&mut self) -> bool {
        let cron = self.inputs.cron;
        let strategy = cron.object.spec.as_ref().and_then(|spec| spec.stop_strategy.as_ref());
        let Some(strategy) = strategy.filter(|_| !self.is_over()) else { return false };
        let variables = schedule::variables(&cron.object.metadata, self.status.get(), self.inputs.zone);
        let verdict = Expression::parse(&strategy.expression)
            .and_then(|expression| expression.evaluate_bool(&variables, &mut self.context));
        verdict.unwrap_or_else(|error| {
            let name = &cron.object.metadata.name;
            let message = format!(
                "failed to check CronWorkflow '{name}' stopping condition: failed to evaluate stop expression: {error}"
            );
            self.inputs.invalid.get_or_insert(Invalid { message, may_heal: false });
            false
        })
    }

    fn stop(&mut self) {
        self.status.stop();
        self.open.clear();
        self.reports.push(Report::Stopped);
    }

    /// What keeps every tick from firing.
    fn halt(&self) -> Option<Reason> {
        if self.rules.as_ref().is_some_and(|rules| rules.spec.suspend == Some(true)) {
            return Some(Reason::Suspended);
        }
        self.inputs.invalid.as_ref().map(|_| Reason::Invalid)
    }

    fn obstacle(&mut self, tick: Timestamp) -> Option<Reason> {
        if self.backfiller.has_fired(tick) {
            return Some(Reason::Backfilled);
        }
        self.halt().or_else(|| match self.evaluate_when() {
            Ok(true) => self.rival(),
            Ok(false) => Some(Reason::When),
            Err(error) => Some(Reason::NotSubmitted(format!("run policy error: {error}"))),
        })
    }

    fn evaluate_when(&mut self) -> Result<bool, argosy_expr::Error> {
        let Some(when) = self.rules.as_ref().and_then(|rules| rules.spec.when.get()) else { return Ok(true) };
        let variables = schedule::variables(&self.inputs.cron.object.metadata, self.status.get(), self.inputs.zone);
        let rendered = Tagged::parse(when)?.render(&variables, Unresolved::Fail, &mut self.context)?;
        evaluate_when_in(&rendered, &mut self.context)
    }

    fn concurrency(&self) -> Option<Concurrency> {
        self.rules.as_ref().map(|rules| rules.policy.concurrency)
    }

    /// Why an active workflow keeps a tick from firing.
    fn rival(&self) -> Option<Reason> {
        match self.concurrency()? {
            Concurrency::Allow => None,
            Concurrency::Forbid if !self.status.get().active.is_empty() => Some(Reason::Forbidden),
            _ => self.backfiller.active().next().map(|_| Reason::BehindBackfill),
        }
    }

    /// Holds or skips the earliest open tick. A held tick is reported and counted as refused once, not at each try.
    fn hold_or_skip(&mut self, tick: Timestamp, reason: Reason) {
        if !self.may_wait(tick, &reason) {
            self.open.pop();
            return self.skip(tick.into(), reason);
        }
        let latest = self.open[0];
        let mut is_news = self.inputs.state.looked.is_none_or(|looked| looked < latest);
        if let Reason::NotSubmitted(message) = &reason {
            is_news |= !self.status.has_condition(SUBMISSION_ERROR);
            if is_news {
                self.status.failed_to_submit(message);
            }
        }
        if is_news {
            self.reports.push(Report::Waiting(latest.into(), reason.clone()));
        }
        self.held = Some(reason);
    }

    /// As in Argo, the latest tick fires if its obstacle goes away within `startingDeadlineSeconds`. It waits for a
    /// quota without a deadline too, until the next tick takes its place.
    fn may_wait(&self, tick: Timestamp, reason: &Reason) -> bool {
        let Some(Rules { policy, .. }) = &self.rules else { return false };
        let is_latest_with_deadline = self.open.len() == 1 && policy.deadline.is_some();
        let may_wait = match reason {
            Reason::BehindBackfill => return true,
            Reason::NotSubmitted(_) if self.is_over_quota && self.open.len() == 1 => true,
            Reason::Invalid | Reason::Forbidden | Reason::NotSubmitted(_) => {
                is_latest_with_deadline || policy.catch_up > 0
            }
            Reason::Suspended => is_latest_with_deadline,
            _ => false,
        };
        may_wait && self.expiry(tick).is_none_or(|expiry| self.inputs.now < expiry)
    }

    fn expiry(&self, tick: Timestamp) -> Option<Timestamp> {
        Timestamp::from_second(tick.as_second().checked_add(self.rules.as_ref()?.policy.deadline?)?).ok()
    }

    fn skip(&mut self, ticks: Span, reason: Reason) {
        if let Reason::NotSubmitted(message) = &reason {
            self.status.failed_to_submit(message);
        }
        let timetables = self.rules.iter().map(|rules| &rules.timetable);
        self.log.note(timetables.flat_map(|it| it.back_from(ticks.last)).take(ticks.count), reason.fate());
        self.settled = ticks.last;
        self.reports.push(Report::Skipped(ticks, reason));
    }

    fn patch(&self) -> Option<Value> {
        let (cron, metadata) = (self.inputs.cron, &self.inputs.cron.object.metadata);
        let (mut labels, mut annotations) = (json!({}), json!({}));
        let mut is_needed = self.status.has_changed();
        if let Some(rules) = &self.rules {
            annotations[LAST_USED_SCHEDULE] = rules.summary.as_str().into();
            // A new CronWorkflow needs no write: its creation says where its ticks begin.
            is_needed |= !self.has_stored_schedule() && !cron.is_as_created();
            if self.stored_settled().unwrap_or(cron.created()).as_second() < self.settled.as_second() {
                annotations[SKIPPED_UNTIL] = json!(argosy_core::Time::from(self.settled));
                is_needed |= self.settled != cron.created();
            }
        }
        // Whatever is new in the log has changed the status or settled a tick, so the log needs no write of its own.
        if let Some(log) = self.log.text() {
            annotations[TICKS] = log.into();
        }
        if let Some(record) = self.backfiller.stored().map(Backfills::text)
            && metadata.annotations.text(BACKFILL) != Some(&record)
        {
            annotations[BACKFILL] = record.into();
            is_needed = true;
        }
        if self.reports.contains(&Report::Stopped) {
            labels[COMPLETED] = "true".into();
        }
        is_needed.then(|| {
            json!({
                "metadata": {"resourceVersion": metadata.resource_version, "labels": labels, "annotations": annotations},
                "status": self.status.patch(),
            })
        })
    }
}
