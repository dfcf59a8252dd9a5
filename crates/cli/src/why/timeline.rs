//! Where a finished workflow's time went: the chain of steps in which each was the last that the next had to wait for.

use std::collections::HashSet;

use argosy_core::keys::label;
use argosy_core::usage::Usage;
use argosy_core::{NodeKind, NodeStatus, Phase};
use argosy_repair::{Tree, does_work};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::failure::first_culprit;
use super::subject::Subject;
use crate::output::{self, Tone, plain};

const BAR_WIDTH: i64 = 40;
const MAX_ROWS: usize = 25;
/// With fewer steps, a pool's own start would take much of what it saves.
const STEPS_FOR_POOL: usize = 3;
const POOL_ADVICE: &str = "Starting pods took most of the time. On a worker pool a step starts in milliseconds: give the templates the annotation argosy.io/worker-pool: \"true\"";
const POOLED_NOTE: &str = "The work of a pooled step includes its wait for a worker";
/// A step's end is by its kubelet's clock, and the next one's start by the controller's.
const CLOCK_SKEW: i64 = 2;

/// The three totals add up to the time from the workflow's creation, or from its last retry, to its end.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Timeline {
    critical_path: Vec<Leg>,
    pub queueing_seconds: i64,
    pub pod_start_seconds: i64,
    pub work_seconds: i64,
    /// Of the whole workflow, on the path or not.
    steps: usize,
    /// Whether it begins at a retry, and leaves out the steps that were kept from before.
    since_retry: bool,
    /// Whether a step of the path ran on a worker.
    #[serde(skip)]
    is_pooled: bool,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Leg {
    pub node: String,
    #[serde(skip)]
    pub node_id: String,
    phase: Phase,
    /// When the leg before it ended, from the timeline's beginning.
    pub offset_seconds: i64,
    pub queueing_seconds: i64,
    /// `None` if neither a pod nor the node tells. Its start then counts as work.
    pub pod_start_seconds: Option<i64>,
    pub work_seconds: i64,
}

/// The order in which nodes ran.
struct Order<'a> {
    tree: &'a Tree<'a>,
    /// The nodes that each one came after, or came out of.
    earlier: Vec<Vec<usize>>,
    /// The step that ended last in each node.
    last_steps: Vec<Option<usize>>,
}

impl Timeline {
    /// `None` until the workflow has ended, and if no step ran. The path leads through the step that made it fail.
    pub(crate) fn new(subject: &Subject, tree: &Tree<'_>) -> Option<Self> {
        let end = subject.status.finished_at.get().filter(|_| !subject.lacks_nodes)?.as_second();
        let mut path = Order::new(subject, tree).critical_path(first_culprit(subject, tree));
        let retried = retried_at(subject);
        path.retain(|&at| {
            span(tree.nodes[at]).is_some_and(|(began, _)| retried.is_none_or(|retried| began >= retried))
        });
        let created = retried.unwrap_or(subject.metadata.creation_timestamp?.get()?.as_second());
        // A workflow that was restored from a backup is younger than its steps.
        let origin = created.min(span(tree.nodes[*path.first()?])?.0);
        let is_pooled = path.iter().any(|&at| subject.is_on_worker(tree.nodes[at]));
        let mut legs = Vec::new();
        let mut cursor = origin;
        for node in path.into_iter().map(|at| tree.nodes[at]) {
            let leg = Leg::new(subject, node, origin, cursor, end)?;
            cursor += leg.parts().iter().sum::<i64>();
            legs.push(leg);
        }
        Some(Self {
            queueing_seconds: legs.iter().map(|leg| leg.queueing_seconds).sum::<i64>() + (end - cursor).max(0),
            pod_start_seconds: legs.iter().filter_map(|leg| leg.pod_start_seconds).sum(),
            work_seconds: legs.iter().map(|leg| leg.work_seconds).sum(),
            steps: tree.nodes.iter().filter(|node| is_step(node)).count(),
            since_retry: retried.is_some(),
            is_pooled,
            critical_path: legs,
        })
    }

    pub(super) fn text(&self) -> String {
        let time = |seconds| output::duration(SignedDuration::from_secs(seconds));
        let total = (self.queueing_seconds + self.pod_start_seconds + self.work_seconds).max(1);
        let heads = ["STEP", "· QUEUEING", "░ POD START", "█ WORK"];
        let mut rows = vec![heads.map(|head| Tone::Faint.paint(head)).to_vec()];
        rows.extend(self.longest_legs(MAX_ROWS).into_iter().map(|leg| {
            let mark = if leg.phase.is_unsuccessful() { Tone::Bad.paint("✖") } else { Tone::Good.paint("✔") };
            let start = leg.pod_start_seconds.map_or("-".to_owned(), time);
            let name = format!("{mark} {}", plain(&leg.node));
            vec![name, time(leg.queueing_seconds), start, time(leg.work_seconds), leg.bar(total)]
        }));
        let share = |seconds| format!("{} {}%", time(seconds), (seconds * 100 + total / 2) / total);
        let totals = [self.queueing_seconds, self.pod_start_seconds, self.work_seconds].map(share);
        rows.push(["in all".to_owned()].into_iter().chain(totals).collect());
        let text = format!("{}\n{}", Tone::Strong.paint(self.title(MAX_ROWS)), output::table(&rows).trim_end());
        self.advice().map_or_else(|| text.clone(), |advice| format!("{text}\n{advice}"))
    }

    /// In their order.
    pub(crate) fn longest_legs(&self, most: usize) -> Vec<&Leg> {
        let mut legs = Vec::from_iter(self.critical_path.iter().enumerate());
        legs.sort_by_key(|(_, leg)| -leg.parts().iter().sum::<i64>());
        legs.truncate(most);
        legs.sort_by_key(|(place, _)| *place);
        legs.into_iter().map(|(_, leg)| leg).collect()
    }

    /// For a table of at most so many legs.
    pub(crate) fn title(&self, most: usize) -> String {
        let since = if self.since_retry { " since it was retried" } else { "" };
        let shown =
            if self.critical_path.len() > most { format!("; the longest {most} are shown") } else { String::new() };
        format!("Critical path{since}: {} of {}{shown}", self.critical_path.len(), output::count(self.steps, "step"))
    }

    pub(crate) fn advice(&self) -> Option<&'static str> {
        let is_mostly_start = self.pod_start_seconds > self.queueing_seconds + self.work_seconds;
        if self.is_pooled {
            Some(POOLED_NOTE)
        } else {
            (self.steps >= STEPS_FOR_POOL && is_mostly_start).then_some(POOL_ADVICE)
        }
    }
}

impl Leg {
    /// The step's time from `cursor` on, in a timeline that begins at `origin`. One that has not ended counts until `now`.
    pub(crate) fn new(subject: &Subject, node: &NodeStatus, origin: i64, cursor: i64, now: i64) -> Option<Self> {
        let (started, pod) = (node.started_at.get()?.as_second(), subject.pod(node));
        let ended = node.finished_at.get().map_or(now, Timestamp::as_second).max(cursor);
        let fitted = |moment: Timestamp| moment.as_second().clamp(cursor, ended);
        let usage = Usage::parse(&node.usage).filter(|_| !subject.is_on_worker(node));
        let (queued, began) = match (pod.and_then(|pod| Some((pod, pod.metadata.creation_timestamp.get()?))), usage) {
            (Some((pod, created)), _) => {
                (fitted(created), Some(pod.work_began().map_or(ended, fitted).max(fitted(created))))
            }
            (None, Some(Usage { start, work, .. })) => {
                let began = ended.saturating_sub(work.round() as i64).max(cursor);
                (began.saturating_sub(start as i64).max(cursor), Some(began))
            }
            (None, None) if node.kind == NodeKind::Suspend || node.phase == Phase::Pending => (ended, None),
            (None, None) => (started.clamp(cursor, ended), None),
        };
        Some(Self {
            node_id: node.id.to_string(),
            node: subject.label(node),
            phase: node.phase,
            offset_seconds: cursor - origin,
            queueing_seconds: queued - cursor,
            pod_start_seconds: began.map(|began| began - queued),
            work_seconds: ended - began.unwrap_or(queued),
        })
    }

    pub(crate) fn parts(&self) -> [i64; 3] {
        [self.queueing_seconds, self.pod_start_seconds.unwrap_or(0), self.work_seconds]
    }

    fn bar(&self, total: i64) -> String {
        let column = |second: i64| usize::try_from((second * BAR_WIDTH + total / 2) / total).unwrap_or(0);
        let mut bar = " ".repeat(column(self.offset_seconds));
        let mut at = self.offset_seconds;
        let looks = [("·", Tone::Warning), ("░", Tone::Active), ("█", Tone::Good)];
        for (seconds, (mark, tone)) in self.parts().into_iter().zip(looks) {
            bar += &tone.paint(mark.repeat(column(at + seconds) - column(at)));
            at += seconds;
        }
        bar
    }
}

impl<'a> Order<'a> {
    fn new(subject: &Subject, tree: &'a Tree<'a>) -> Self {
        let mut earlier: Vec<Vec<usize>> = tree.hooked.iter().map(|owner| Vec::from_iter(*owner)).collect();
        for (at, node) in tree.nodes.iter().enumerate() {
            for child in node.children.iter().filter_map(|id| tree.with_id(id)) {
                earlier[child].push(at);
            }
            match node.kind {
                NodeKind::Retry => {
                    for (one, next) in tree.attempts(at).zip(tree.attempts(at).skip(1)) {
                        earlier[next].push(one);
                    }
                }
                NodeKind::Container => earlier[at].extend(tree.parents[at]),
                _ => {}
            }
        }
        // What comes after a node comes after its hooks too.
        for (hook, owner) in tree.hooked.iter().enumerate().filter_map(|(hook, owner)| Some((hook, (*owner)?))) {
            let after = tree.nodes[owner].children.iter().filter_map(|id| tree.with_id(id));
            for next in after.filter(|&next| next != hook) {
                earlier[next].push(hook);
            }
        }
        // A daemon is left out, because it ends only when the other steps have.
        let counts =
            |node| is_step(node) && subject.template(node).is_none_or(|template| template.daemon != Some(true));
        let last_steps = tree.nodes.iter().enumerate().map(|(at, &node)| counts(node).then_some(at)).collect();
        let mut order = Self { tree, earlier, last_steps };
        for at in (0..tree.nodes.len()).rev() {
            if let Some(parent) = tree.parents[at] {
                order.last_steps[parent] =
                    order.latest([order.last_steps[parent], order.last_steps[at]].into_iter().flatten());
            }
        }
        order
    }

    /// After a failure it is the path to that, and then what the workflow still had to wait for.
    fn critical_path(&self, culprit: Option<usize>) -> Vec<usize> {
        let whole = self.path_to(self.latest(self.tree.roots().filter_map(|root| self.last_steps[root])));
        let Some(culprit) = culprit.filter(|at| is_step(self.tree.nodes[*at]) && !whole.contains(at)) else {
            return whole;
        };
        let is_later = |at: &usize| self.tree.nodes[*at].finished_at > self.tree.nodes[culprit].finished_at;
        self.path_to(Some(culprit)).into_iter().chain(whole.into_iter().filter(is_later)).collect()
    }

    fn path_to(&self, mut next: Option<usize>) -> Vec<usize> {
        let mut path = Vec::new();
        let mut passed = HashSet::new();
        while let Some(step) = next {
            path.push(step);
            passed.insert(step);
            next = self.before(step, &passed);
        }
        path.reverse();
        path
    }

    /// Of the steps that this one had to wait for, the one that ended last.
    fn before(&self, step: usize, passed: &HashSet<usize>) -> Option<usize> {
        let (start, end) = span(self.tree.nodes[step])?;
        let has_ended_by_then = |other: &usize| {
            !passed.contains(other)
                && span(self.tree.nodes[*other]).is_some_and(|(_, ended)| ended <= end.min(start + CLOCK_SKEW))
        };
        let around: HashSet<_> = self.tree.outwards(step).collect();
        let mut open = vec![step];
        let mut seen = HashSet::from([step]);
        let mut found = Vec::new();
        while let Some(at) = open.pop() {
            for &other in self.earlier[at].iter().filter(|&&other| seen.insert(other)) {
                // A skipped step, and a daemon that was still running, stand for what they came after.
                match self.last_steps[other].filter(|last| !around.contains(&other) && has_ended_by_then(last)) {
                    Some(last) => found.push(last),
                    None => open.push(other),
                }
            }
        }
        self.latest(found)
    }

    /// Of two that end in the same second, it is the one that began later.
    fn latest(&self, steps: impl IntoIterator<Item = usize>) -> Option<usize> {
        steps.into_iter().max_by_key(|&at| (self.tree.nodes[at].finished_at, self.tree.nodes[at].started_at, at))
    }
}

fn is_step(node: &NodeStatus) -> bool {
    // A step that could not even be called has the type of a skipped one.
    (does_work(node.kind) || node.kind == NodeKind::Skipped && node.phase.is_unsuccessful()) && span(node).is_some()
}

/// When the workflow's last attempt began, unless that is its first.
fn retried_at(subject: &Subject) -> Option<i64> {
    let (metadata, start) = (&subject.metadata, subject.status.started_at.get()?);
    let is_retried = metadata.labels.text(label::ATTEMPT).is_some_and(|attempt| attempt != "1")
        || metadata.labels.text(label::ACTION) == Some("Retry")
        || subject.status.nodes.values().any(|node| is_step(node) && node.finished_at.get() < Some(start));
    is_retried.then_some(start.as_second())
}

fn span(node: &NodeStatus) -> Option<(i64, i64)> {
    Some((node.started_at.get()?.as_second(), node.finished_at.get()?.as_second()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::pod::tests::pod;
    use crate::why::subject::tests::subject;

    fn timeline(subject: &Subject) -> Timeline {
        Timeline::new(subject, &Tree::new(&subject.status.nodes)).unwrap()
    }

    fn path(rows: &[&str]) -> Vec<String> {
        timeline(&subject("{}", rows)).critical_path.into_iter().map(|leg| leg.node).collect()
    }

    #[test]
    fn the_path_follows_dependencies_and_not_whatever_ended_last() {
        let rows = [
            "w DAG Succeeded 0 30 w.quick w.slow w.unrelated",
            "w.quick Pod Succeeded 0 5 w.join",
            "w.slow Pod Succeeded 0 18 w.skipped",
            "w.skipped Skipped Skipped 18 18 w.join",
            "w.unrelated Pod Succeeded 0 20",
            "w.join Pod Succeeded 20 30",
            "w.onExit Pod Succeeded 30 33",
        ];
        assert_eq!(path(&rows), ["slow", "join", "onExit"]);
    }

    #[test]
    fn the_path_goes_through_groups_and_every_attempt() {
        let rows = [
            "w Steps Succeeded 0 30 w[0]",
            "w[0] StepGroup Succeeded 0 20 w[0].flaky w[0].other",
            "w[0].flaky Retry Succeeded 0 20 w[0].flaky(0) w[0].flaky(1)",
            "w[0].flaky(0) Pod Failed 0 5",
            "w[0].flaky(1) Pod Succeeded 15 20 w[1]",
            "w[0].other Pod Succeeded 0 14 w[1]",
            "w[1] StepGroup Succeeded 20 30 w[1].last",
            "w[1].last Pod Succeeded 20 30",
        ];
        assert_eq!(path(&rows), ["flaky(0)", "flaky(1)", "last"]);
    }

    #[test]
    fn the_path_of_a_failure_leads_through_the_failed_step() {
        let rows = [
            "w DAG Failed 0 30 w.a w.slow",
            "w.a Pod Succeeded 0 5 w.bad",
            "w.bad Skipped Error 5 5",
            "w.slow Pod Succeeded 0 30",
        ];
        let subject = subject("{}", &rows);
        let tree = Tree::new(&subject.status.nodes);
        let timeline = Timeline::new(&subject, &tree).unwrap();
        let legs = Vec::from_iter(timeline.critical_path.iter().map(|leg| (leg.node.as_str(), leg.work_seconds)));
        assert_eq!(legs, [("a", 5), ("bad", 0), ("slow", 25)]);
    }

    #[test]
    fn the_wait_for_a_person_to_retry_is_no_queueing() {
        let rows = ["w DAG Succeeded 900 910 w.a", "w.a Pod Succeeded 0 5 w.b", "w.b Pod Succeeded 901 910"];
        let mut subject = subject("{}", &rows);
        subject.status.started_at = Timestamp::from_second(900).unwrap().into();
        subject.status.nodes.get_mut("w.b").unwrap().usage = "start=2 work=6.8".into();
        let timeline = timeline(&subject);
        assert_eq!(Vec::from_iter(timeline.critical_path.iter().map(Leg::parts)), [[1, 2, 7]]);
        assert!(timeline.since_retry && timeline.queueing_seconds == 1);
    }

    #[test]
    fn a_status_whose_edges_form_a_circle_still_has_a_path() {
        assert_eq!(path(&["w.a Pod Succeeded 0 0 w.b", "w.b Pod Succeeded 0 0 w.a"]).len(), 2);
    }

    #[test]
    fn a_pod_splits_its_steps_time_and_the_parts_add_up() {
        let rows = ["w DAG Succeeded 2 40 w.gate", "w.gate Suspend Succeeded 2 10 w.a", "w.a Pod Succeeded 10 38"];
        let mut subject = subject("{}", &rows);
        let ran = "metadata: {creationTimestamp: '1970-01-01T00:00:13Z'}
status:
  containerStatuses:
    - {name: wait, state: {terminated: {startedAt: '1970-01-01T00:00:15Z'}}}
    - {name: main, state: {terminated: {startedAt: '1970-01-01T00:00:18Z'}}}";
        subject.pods.insert("w.a".into(), pod(ran));
        let timeline = timeline(&subject);
        assert_eq!(timeline.critical_path.iter().map(Leg::parts).collect::<Vec<_>>(), [[10, 0, 0], [3, 5, 20]]);
        assert_eq!((timeline.queueing_seconds, timeline.pod_start_seconds, timeline.work_seconds), (15, 5, 20));
        let bar = anstream::adapter::strip_str(&timeline.critical_path[1].bar(40)).to_string();
        assert_eq!(bar, format!("{}···░░░░░{}", " ".repeat(10), "█".repeat(20)));
    }
}
