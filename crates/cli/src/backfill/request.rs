//! Decides which ticks of a range a backfill runs, and makes the record that asks for them, with no I/O.

use anyhow::{Result, anyhow, bail, ensure};
use argosy_engine::schedule::{Backfills, Entry, Fate};
use jiff::Timestamp;
use serde::Serialize;

use crate::cron::CronView;

/// The oldest finished backfills are forgotten once the record of the runs has more stretches than this.
const MAX_STRETCHES: usize = 1000;

/// Which ticks run although they have run before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum Rerun {
    /// Those that failed, or whose end is not known
    Failed,
    /// All that are not running, and also those that `when` left out
    All,
}

/// What the command does about one tick.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub(super) enum Action {
    Run,
    /// It has run, is about to, or was left out by `when`.
    Skip,
    Cancel,
}

pub(super) struct Request {
    /// Earliest first.
    pub actions: Vec<(Timestamp, Action)>,
    /// The record to store, unless nothing changes.
    pub record: Option<Backfills>,
    pub notes: Vec<String>,
}

impl Request {
    /// Runs the ticks from `from` to `to`, both included.
    pub(super) fn run(
        view: &CronView,
        (from, to): (Timestamp, Timestamp),
        rerun: Option<Rerun>,
        parallelism: Option<u32>,
        now: Timestamp,
    ) -> Result<Self> {
        let mut record = Backfills { uid: view.metadata.uid.to_string(), ..view.backfills.clone() };
        // Workflows may have outlasted a record that was erased, and their names are taken.
        let used = view.workflows.values().map(|(entry, _)| entry.backfill).fold(record.latest, u32::max);
        let (backfill, was_idle) = (used.saturating_add(1), unfinished(&record) == 0);
        let mut actions = Vec::new();
        for time in ticks(view, from, to, now)? {
            let fate = queue_as(view, time, rerun);
            if let Some(fate) = fate {
                record.queue.set(time, Entry { fate, backfill });
            }
            actions.push((time, if fate.is_some() { Action::Run } else { Action::Skip }));
        }
        ensure!(
            unfinished(&record) <= Backfills::MAX_TICKS,
            "with the backfill that is under way, over {} ticks would be waiting. Let it finish, or use --cancel",
            Backfills::MAX_TICKS
        );
        let wanted = Vec::from_iter(actions.iter().filter(|(_, it)| *it == Action::Run).map(|(time, _)| *time));
        if !wanted.is_empty() {
            (record.latest, record.refusal) = (backfill, None);
            forget_oldest(&mut record);
        }
        if !record.queue.is_empty() {
            record.parallelism = parallelism.unwrap_or(if was_idle { 1 } else { record.parallelism });
        }
        let mut notes = notes(view, &wanted, record.parallelism);
        if view.timetable.as_ref().is_ok_and(|it| it.next_after(now).is_some_and(|next| next <= to)) {
            notes.push("The ticks that are yet to come are left to the schedule".to_owned());
        }
        let is_changed = !wanted.is_empty() || record.parallelism != view.backfills.parallelism;
        Ok(Self { actions, record: is_changed.then_some(record), notes })
    }

    /// Asks for no tick, and is about those of the latest backfill.
    pub(super) fn attach(view: &CronView, parallelism: Option<u32>) -> Result<Self> {
        let actions = Vec::from_iter(view.latest_backfill().into_iter().map(|time| (time, Action::Skip)));
        ensure!(!actions.is_empty(), "{} has no backfill to show. Start one with --from", view.metadata.name);
        let changed = parallelism.filter(|given| *given != view.backfills.parallelism);
        let record = changed.map(|parallelism| Backfills { parallelism, ..view.backfills.clone() });
        Ok(Self { actions, record, notes: Vec::new() })
    }

    /// Takes the ticks of a range out of the queue.
    pub(super) fn cancel(view: &CronView, (from, to): (Timestamp, Timestamp)) -> Self {
        let mut record = view.backfills.clone();
        let queued = view.backfills.queue.iter().take(Backfills::MAX_TICKS).map(|(time, _)| time);
        let actions = Vec::from_iter(queued.filter(|time| (from..=to).contains(time)).map(|it| (it, Action::Cancel)));
        for (time, _) in &actions {
            record.queue.remove(*time);
        }
        let running = Vec::from_iter(record.running().map(|run| run.name(&view.metadata.name)));
        let stop = || format!("argo stop {} -n {}", running.join(" "), view.metadata.namespace);
        let note = (!running.is_empty()).then(|| format!("Workflows that have begun go on. To end them: {}", stop()));
        Self { record: (!actions.is_empty()).then_some(record), actions, notes: note.into_iter().collect() }
    }
}

/// Earliest first.
fn ticks(view: &CronView, from: Timestamp, to: Timestamp, now: Timestamp) -> Result<Vec<Timestamp>> {
    let timetable = view.timetable.as_ref().map_err(|problem| anyhow!("the CronWorkflow is not valid: {problem}"))?;
    let date = |time: Timestamp| view.tick(time.round(jiff::Unit::Second).unwrap_or(time)).date();
    ensure!(from <= now, "--from is {}, which is yet to come", date(from));
    ensure!(from <= to, "--from is {}, which is after --to", date(from));
    ensure!(from >= Timestamp::UNIX_EPOCH, "--from is before 1970, and a workflow's name has its tick in Unix seconds");
    let in_range = timetable.back_from(to.min(now)).take_while(|time| *time >= from);
    let mut ticks: Vec<_> = in_range.take(Backfills::MAX_TICKS + 1).collect();
    if ticks.is_empty() {
        let nearest = timetable.back_from(from).next().into_iter().chain(timetable.next_after(from));
        match Vec::from_iter(nearest.map(date)).join(" and ") {
            nearest if nearest.is_empty() => bail!("the schedule never fires"),
            nearest => bail!("no tick has come in that range. The nearest are {nearest}"),
        }
    }
    if let Some(&[earliest, _]) = ticks.get(Backfills::MAX_TICKS - 1..) {
        let (most, earliest) = (Backfills::MAX_TICKS, view.tick(earliest).local);
        bail!("the range has over {most} ticks, the most for one backfill. The last {most} are --from {earliest}");
    }
    ticks.reverse();
    Ok(ticks)
}

/// How a tick goes in the queue, if it does.
fn queue_as(view: &CronView, time: Timestamp, rerun: Option<Rerun>) -> Option<Fate> {
    match (view.tick(time).state, rerun) {
        (Some(state), _) if state.is_unfinished() => None,
        (Some(Fate::Succeeded), Some(Rerun::All)) | (Some(Fate::Failed | Fate::Deleted), Some(_)) => {
            Some(Fate::QueuedAgain)
        }
        (Some(Fate::When | Fate::Backfilled), Some(Rerun::All)) => Some(Fate::Queued),
        (Some(Fate::Succeeded | Fate::Failed | Fate::Deleted | Fate::When | Fate::Backfilled), _) => None,
        _ => Some(Fate::Queued),
    }
}

fn unfinished(record: &Backfills) -> usize {
    record.queue.iter().take(Backfills::MAX_TICKS + 1).count() + record.running().count()
}

fn forget_oldest(record: &mut Backfills) {
    let entries = record.queue.entries().chain(record.runs.entries());
    let under_way = entries.filter(|entry| entry.fate.is_unfinished()).map(|entry| entry.backfill).min();
    while record.runs.stretches() > MAX_STRETCHES
        && let Some(oldest) = record.runs.entries().map(|entry| entry.backfill).min()
        && under_way.is_none_or(|under_way| oldest < under_way)
    {
        record.runs.retain(|entry| entry.backfill != oldest);
        record.forgotten = oldest;
    }
}

/// What may surprise someone who asks for these ticks.
fn notes(view: &CronView, wanted: &[Timestamp], parallelism: u32) -> Vec<String> {
    let unknown = || wanted.iter().filter(|time| view.last_run(**time).is_none());
    let may_have_run = unknown().filter(|time| view.created < **time && Some(**time) < view.last_fired()).count();
    let policy = view.spec.concurrency_policy.as_str();
    let notes = [
        (
            may_have_run > 0,
            format!("The schedule may have run {may_have_run} of these ticks: it has no record of them"),
        ),
        (
            view.backfills.forgotten > 0 && unknown().next().is_some(),
            format!("The backfills up to number {} are no longer on record", view.backfills.forgotten),
        ),
        (
            parallelism > 1 && matches!(policy, "Forbid" | "Replace"),
            format!("concurrencyPolicy is {policy}, so one tick runs at a time"),
        ),
        (view.spec.suspend == Some(true), "The CronWorkflow is suspended, which does not hold a backfill".to_owned()),
        (view.spec.when.get().is_some(), "`when` is not evaluated for the ticks of a backfill".to_owned()),
    ];
    notes.into_iter().filter(|(applies, _)| *applies && !wanted.is_empty()).map(|(_, note)| note).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cron::tests::{day, view};

    fn ask(view: &CronView, from: i64, to: i64, rerun: Option<Rerun>) -> Result<Request> {
        Request::run(view, (day(from), day(to)), rerun, None, day(20))
    }

    fn days_run(request: &Request) -> Vec<i64> {
        (1..=31).filter(|number| request.actions.contains(&(day(*number), Action::Run))).collect()
    }

    #[test]
    fn what_has_run_runs_again_only_when_asked() {
        use Fate::*;
        let view = view(json!({}), &[Succeeded, Failed, Deleted, Running, When, Missed, Suspended]);
        for (rerun, expected) in [
            (None, &[1, 7, 8, 9][..]),
            (Some(Rerun::Failed), &[1, 3, 4, 7, 8, 9]),
            (Some(Rerun::All), &[1, 2, 3, 4, 6, 7, 8, 9]),
        ] {
            assert_eq!(days_run(&ask(&view, 1, 9, rerun).unwrap()), expected);
        }
    }

    #[test]
    fn a_repeat_changes_nothing_and_an_overlap_adds_only_what_is_new() {
        let mut view = view(json!({}), &[]);
        view.backfills = Request::run(&view, (day(1), day(3)), None, Some(4), day(20)).unwrap().record.unwrap();
        assert!(ask(&view, 1, 3, Some(Rerun::All)).unwrap().record.is_none());
        let record = ask(&view, 2, 5, None).unwrap().record.unwrap();
        assert_eq!(record.queue.to_string(), "1772323200+86400*3=Queued/1 1772582400+86400*2=Queued/2");
        assert_eq!(record.parallelism, 4);
    }

    #[test]
    fn a_cancelled_rerun_leaves_its_ticks_as_they_were() {
        let mut view = view(json!({}), &[]);
        view.backfills = Backfills { latest: 1, runs: "1772323200=Succeeded/1".parse().unwrap(), ..view.backfills };
        view.backfills = ask(&view, 1, 2, Some(Rerun::All)).unwrap().record.unwrap();
        view.backfills = Request::cancel(&view, (Timestamp::MIN, Timestamp::MAX)).record.unwrap();
        assert_eq!(days_run(&ask(&view, 1, 2, None).unwrap()), [2]);
    }

    #[test]
    fn a_range_that_cannot_work_is_refused_and_the_future_is_left_alone() {
        let refusal = |schedule: &str, from, to| {
            ask(&view(json!({"schedules": [schedule]}), &[]), from, to, None).err().unwrap().to_string()
        };
        assert!(refusal("@daily", 5, 4).ends_with("after --to"));
        assert!(refusal("@daily", 21, 22).ends_with("yet to come"));
        assert!(refusal("@monthly", 2, 9).ends_with("are 2026-03-01 00:00 UTC and 2026-04-01 00:00 UTC"));
        assert!(refusal("* * * * *", 1, 9).ends_with("--from 2026-03-06T22:01:00Z"));
        assert!(refusal("0 0 30 2 *", 1, 9).ends_with("never fires"));
        assert!(refusal("0 0", 1, 9).contains("is malformed"));
        let request = ask(&view(json!({}), &[]), 19, 25, None).unwrap();
        assert!(days_run(&request) == [19, 20] && request.notes[0].ends_with("left to the schedule"));
    }

    #[test]
    fn the_oldest_backfills_are_forgotten_to_bound_the_record() {
        let mut view = view(json!({}), &[]);
        for number in 1..=1200 {
            view.backfills.runs.set(day(-number), Entry { fate: Fate::Failed, backfill: number as u32 });
        }
        view.backfills.latest = 1200;
        let record = ask(&view, 1, 1, None).unwrap().record.unwrap();
        assert_eq!((record.runs.stretches(), record.forgotten), (MAX_STRETCHES, 200));
    }
}
