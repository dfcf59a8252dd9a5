//! A Retry node: calls its template again and again, as the `retryStrategy` allows.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::task::Poll;

use argosy_core::{Backoff, IntOrString, NodeKind, NodeStatus, Phase, RetryStrategy};
use jiff::{SignedDuration, Timestamp};
use regex::Regex;

use super::call::Call;
use super::job::Job;
use super::place::Place;
use super::{Context, metrics};
use crate::scheduler::{Halt, News, Report};
use crate::scope::{Locals, Passed, Table};
use crate::status::{Durability, Ending, NodeKey};
use crate::time;

/// Parts of the messages that Argo takes for transient errors.
const TRANSIENT: [&str; 17] = [
    "exceeded quota",
    "etcdserver: leader changed",
    "etcdserver: request timed out",
    "etcdserver: too many requests",
    "unexpected error when reading response body",
    "stream error when reading response body",
    "Connection closed by foreign host",
    "net/http: TLS handshake timeout",
    "i/o timeout",
    "connection timed out",
    "connection reset by peer",
    "http2: client connection lost",
    "http2: server sent GOAWAY and closed the connection",
    "request did not complete within requested timeout",
    "connect: connection refused",
    "invalid connection",
    "upper: no more rows in",
];

/// Past this many attempts, no two begin in the same second, so that a call that fails at once cannot spin.
const QUICK_ATTEMPTS: usize = 10;

/// What one attempt inherits from its Retry node.
pub(super) struct Attempt {
    pub locals: Locals,
    pub variables: Arc<Table>,
    /// When `backoff.maxDuration` ends.
    pub deadline: Option<Timestamp>,
    pub avoided_hosts: Vec<String>,
}

pub(super) struct Retry {
    strategy: RetryStrategy,
    /// How many attempts have begun.
    count: usize,
    is_running: bool,
}

enum Verdict {
    Again { at: Option<Timestamp>, backoff: SignedDuration },
    GiveUp(String),
}

fn attempt_name(job: &Job, number: usize) -> String {
    format!("{}({number})", job.locals.node_name)
}

fn whole_number(value: Option<&IntOrString>) -> Result<Option<i64>, String> {
    value.map(|value| value.to_int().ok_or_else(|| format!("value '{value}' cannot be resolved to an int"))).transpose()
}

fn attempt(cx: &Context, job: &Job, number: usize) -> Option<NodeKey> {
    cx.status.nodes.named(&attempt_name(job, number))
}

impl Retry {
    /// A restored run goes back to its last attempt, or to the first that `argo resubmit --memoized` has reopened.
    pub(super) fn begin(cx: &mut Context, job: &Job, strategy: RetryStrategy) -> Self {
        cx.status.nodes.set_running(job.node);
        let has_ended = |number| attempt(cx, job, number).is_some_and(|node| cx.status.nodes.phase(node).is_final());
        let count = (0..).take_while(|&number| has_ended(number) && attempt(cx, job, number + 1).is_some()).count();
        let mut retry = Self { strategy, count, is_running: false };
        retry.start_attempt(cx, job);
        retry
    }

    pub(super) fn poll(&mut self, cx: &mut Context, job: &Job, reports: &[Report]) -> Poll<Result<Ending, String>> {
        if let Some(body) = &job.place.body {
            body.wake_daemon_waiters(cx);
        }
        let last = attempt(cx, job, self.count - 1);
        if reports.iter().any(|report| report.index + 1 == self.count && report.news != News::Started) {
            self.is_running = last.is_some_and(|last| !cx.status.nodes.phase(last).is_final());
        }
        // A daemon that is being started again still counts as there, so this is never taken back.
        if last.is_some_and(|last| cx.status.nodes[last].is_daemoned()) {
            cx.status.nodes.inherit_daemon(job.node);
        }
        if self.is_running {
            return Poll::Pending;
        }
        let Some(last) = last else { return Poll::Ready(Ok(job.halted(cx).unwrap_or_else(|| Ending::failure("")))) };
        let phase = cx.status.nodes.phase(last);
        let ending = match phase.is_unsuccessful().then(|| self.judge(cx, job, &cx.status.nodes[last])).transpose()? {
            None => Ending::success(),
            Some(Verdict::GiveUp(message)) => Ending::new(phase, message),
            Some(Verdict::Again { at, backoff }) => {
                if at.is_none_or(|at| cx.scheduler.queue.has_come(at)) {
                    // In this order the samples wait for a write, so that a restored run does not repeat them.
                    cx.status.nodes.set_message(job.node, "");
                    metrics::emit_of_node(cx, &job.locals, last);
                    self.start_attempt(cx, job);
                } else {
                    cx.status.nodes.set_message(job.node, &format!("Backoff for {}", time::in_words(backoff)));
                }
                return Poll::Pending;
            }
        };
        cx.status.nodes.set_outputs(job.node, cx.status.nodes[last].outputs.clone(), Durability::Derivable);
        Poll::Ready(Ok(ending))
    }

    /// Gives the reasons in Argo's order, since users match on the message.
    fn judge(&self, cx: &Context, job: &Job, last: &NodeStatus) -> Result<Verdict, String> {
        // An earlier run may have begun the next attempt and not stored it.
        let next = attempt_name(job, self.count);
        if cx.status.evidence.of(&next).is_some() || cx.scheduler.executions.is_found(&cx.status.id_for(&next).0) {
            return Ok(Verdict::Again { at: None, backoff: SignedDuration::ZERO });
        }
        let give_up = |message: &str| Ok(Verdict::GiveUp(message.to_owned()));
        match (cx.halt(job.place.on_exit), cx.limits.deadline) {
            (Some(Halt::Deadline), Some(deadline)) => {
                return give_up(&format!("retry exceeded workflow deadline {}", deadline.strftime("%F %T +0000 UTC")));
            }
            (Some(halt), _) => return give_up(&halt.message()),
            (None, _) if job.place.has_outlived_template(cx) => return give_up(&last.message),
            (None, _) => {}
        }
        let strategy = &self.strategy;
        let ended = last.finished_at.get().unwrap_or(cx.now());
        let mut backoff =
            strategy.backoff.as_ref().map_or(Ok(SignedDuration::ZERO), |it| backoff_after(it, self.count))?;
        match self.deadline(cx, job)? {
            Some(end) if cx.now() > end => return give_up("Max duration limit exceeded"),
            Some(end) if time::after(ended, backoff) > end => {
                return give_up("Backoff would exceed max duration limit");
            }
            _ => {}
        }
        if !self.policy_allows(cx, last)? {
            return give_up(&last.message);
        }
        let limit = whole_number(strategy.limit.as_ref())?;
        if limit.is_some_and(|limit| i64::try_from(self.count).is_ok_and(|count| count > limit)) {
            return give_up("No more retries left");
        }
        if let Some(expression) = strategy.expression.get() {
            let variables = variables(cx, self.count - 1, Some(last), "-1");
            let mut evaluator = cx.evaluator(Some(&job.locals), "retryStrategy.expression");
            evaluator.variables.extra = Some(&variables);
            if !evaluator.condition(expression)? {
                return give_up("retryStrategy.expression evaluated to false");
            }
        }
        if self.count >= QUICK_ATTEMPTS && last.started_at == last.finished_at {
            backoff = backoff.max(SignedDuration::from_secs(1));
        }
        Ok(Verdict::Again { at: backoff.is_positive().then(|| time::after(ended, backoff)), backoff })
    }

    fn policy_allows(&self, cx: &Context, last: &NodeStatus) -> Result<bool, String> {
        match self.strategy.retry_policy.as_str() {
            "" if !self.strategy.expression.is_empty() => Ok(true),
            "Always" => Ok(true),
            "" | "OnFailure" => Ok(last.phase == Phase::Failed),
            "OnError" => Ok(last.phase == Phase::Error),
            "OnTransientError" => {
                let pattern = cx.workflow.settings.transient_error_pattern.as_deref().filter(|text| !text.is_empty());
                let matches = pattern.is_some_and(|text| Regex::new(text).is_ok_and(|it| it.is_match(&last.message)));
                Ok(matches || TRANSIENT.iter().any(|part| last.message.contains(part)))
            }
            other => Err(format!("{other} is not a valid RetryPolicy")),
        }
    }

    /// `maxDuration` counts from the start of the first attempt, or from that of a workflow which was retried since.
    fn deadline(&self, cx: &Context, job: &Job) -> Result<Option<Timestamp>, String> {
        let Some(longest) = self.strategy.backoff.as_ref().and_then(|backoff| backoff.max_duration.get()) else {
            return Ok(None);
        };
        let longest = time::parse(longest)?;
        let start = attempt(cx, job, 0).and_then(|first| cx.status.nodes[first].started_at.get());
        Ok(start.and(start.max(cx.status.fields.started_at.get())).map(|start| time::after(start, longest)))
    }

    fn start_attempt(&mut self, cx: &mut Context, job: &Job) {
        let number = self.count;
        let last = number.checked_sub(1).and_then(|number| attempt(cx, job, number));
        let avoids_hosts =
            self.strategy.affinity.as_ref().is_some_and(|affinity| affinity.node_anti_affinity.is_some());
        let attempt = Attempt {
            locals: job.locals.clone(),
            variables: Arc::new(variables(cx, number, last.map(|last| &cx.status.nodes[last]), "0")),
            deadline: last.and_then(|_| self.deadline(cx, job).ok().flatten()),
            avoided_hosts: if avoids_hosts { failed_hosts(cx, job.node) } else { Vec::new() },
        };
        let attempt = Some(Arc::new(attempt));
        let place = Place { container: Some(job.node), parents: vec![job.node], attempt, ..job.place.clone() };
        let parent = cx.scheduler.queue.as_parent(number);
        let name = attempt_name(job, number);
        let call = Call::frame(parent, name, place, job.target.clone(), Passed::default(), Durability::Derivable);
        cx.scheduler.queue.start(call);
        self.count += 1;
        self.is_running = true;
    }
}

/// `duration * factor^(attempts - 1)`, up to `cap`.
fn backoff_after(backoff: &Backoff, attempts: usize) -> Result<SignedDuration, String> {
    let base = time::parse(backoff.duration.get().ok_or("no base duration specified for retryStrategy")?)?;
    let factor = whole_number(backoff.factor.as_ref())?.filter(|&factor| factor > 0).unwrap_or(1);
    let growth = factor.saturating_pow(u32::try_from(attempts - 1).unwrap_or(u32::MAX));
    let wait = base.saturating_mul(i32::try_from(growth).unwrap_or(i32::MAX));
    Ok(backoff.cap.get().map(time::parse).transpose()?.map_or(wait, |cap| wait.min(cap)))
}

fn variables(cx: &Context, retries: usize, last: Option<&NodeStatus>, no_exit_code: &str) -> Table {
    let exit_code = last.and_then(|last| last.outputs.as_ref()?.exit_code.as_deref()).unwrap_or(no_exit_code);
    let variables = [
        ("retries", retries.to_string()),
        ("lastRetry.exitCode", exit_code.to_owned()),
        ("lastRetry.status", last.map(|last| last.phase.to_string()).unwrap_or_default()),
        ("lastRetry.duration", last.map_or(0, |last| time::elapsed(last, cx.now())).to_string()),
        ("lastRetry.message", last.map(|last| last.message.to_string()).unwrap_or_default()),
    ];
    variables.into_iter().map(|(name, value)| (name.to_owned(), value.into())).collect()
}

/// The hosts of the executions that have failed in the attempts so far.
fn failed_hosts(cx: &Context, retry: NodeKey) -> Vec<String> {
    let mut unvisited = vec![retry];
    let mut visited = BTreeSet::new();
    while let Some(node) = unvisited.pop() {
        unvisited.extend(cx.status.nodes.children(node).filter(|&child| visited.insert(child)));
    }
    let nodes = visited.into_iter().map(|node| &cx.status.nodes[node]);
    let failed = nodes.filter(|node| node.kind == NodeKind::Pod && node.phase.is_unsuccessful());
    let hosts: BTreeSet<&str> = failed.filter_map(|node| node.host_node_name.get()).collect();
    hosts.into_iter().map(String::from).collect()
}
