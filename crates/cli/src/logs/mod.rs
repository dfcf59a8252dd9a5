//! `argosy logs`: what a workflow's steps have printed, from their pods, their workers or the artifact store. It only reads.

mod archive;
mod log;
pub(crate) mod source;
pub(crate) mod tail;
mod workers;

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use argosy_core::layout::container;
use argosy_core::{NodeKind, NodeStatus};
use argosy_expr::spelling;
use argosy_runtime::ApiError;
use futures::stream::{FuturesUnordered, StreamExt};

pub(crate) use self::archive::{Archive, load_from};
use self::log::{Log, Progress, ReaderGone};
use self::workers::WorkerLogs;
use crate::Outcome;
use crate::cluster::{self, Cluster, database};
use crate::offline::tree::is_within;
use crate::output::{self, Tone, some_of};
use crate::why::{self, Subject};

const EXAMPLES: &str = "\
Examples:
  argosy logs report-x7k2p total            one step, even if its pod is gone
  argosy logs report-x7k2p count            every item of a loop, and every attempt
  argosy logs @latest -f                    all steps as they run, until the workflow ends

Exit status: 0 if every log was shown, 1 if one could not be read, 2 if the workflow or the step cannot be found.";

/// How many running containers are followed at once. The others' lines come when there is room, or when they end.
const MOST_STREAMS: usize = 64;
/// How often a workflow that is followed is read again.
const POLL: Duration = Duration::from_secs(1);
/// A large workflow is read less often: the pause is at least this many times as long as the reading took.
const POLL_RESTS: u32 = 10;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// The workflow's name, or @latest
    workflow: String,
    /// A step as `argo get` or `argosy why` names it, or its pod. It stands for all the steps within it [default: all]
    step: Option<String>,
    /// Go on until the step, or the workflow, has ended
    #[arg(short, long)]
    follow: bool,
    /// The container [default: main, or each member of a container set]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,
    #[command(flatten)]
    cluster: cluster::Flags,
    /// Where this machine reaches an S3 store that is inside the cluster, as through `kubectl port-forward`
    #[arg(long, value_name = "HOST:PORT")]
    store: Option<String>,
    #[command(flatten)]
    database: database::Flags,
}

pub(crate) fn run(arguments: Arguments) -> Result<Outcome> {
    match arguments.cluster.run(async |cluster| arguments.show(cluster).await) {
        Err(error) if error.is::<ReaderGone>() => Ok(Outcome::Clean),
        outcome => outcome,
    }
}

impl Arguments {
    async fn show(&self, cluster: &Cluster) -> Result<Outcome> {
        let mut subject = self.read(cluster, &self.workflow).await?;
        let name = subject.metadata.name.to_string();
        let mut archive = Archive::new(cluster, self.store.as_deref());
        // By node and container.
        let mut progress = HashMap::<(String, String), Rc<Progress>>::new();
        let mut workers = WorkerLogs::default();
        let mut streams = FuturesUnordered::new();
        let mut outcome = Outcome::Clean;
        let mut pause = POLL;
        if let Some(step) = self.missing_step(&subject).filter(|_| self.goes_on(&subject)) {
            output::note(&Tone::Faint.paint(format!("Waiting for the step {} to start", output::plain(step))));
        }
        loop {
            let goes_on = self.goes_on(&subject);
            if !goes_on {
                self.check_step(&subject)?;
                streams.clear();
            }
            let logs = self.logs(&subject);
            workers.refresh(cluster, &subject, &Vec::from_iter(logs.iter().map(|(node, _)| *node))).await;
            for (node, log) in logs {
                let reached = progress.entry((node.id.to_string(), log.container.clone())).or_default();
                if reached.is_complete.get() || goes_on && reached.is_streaming.get() {
                    continue;
                }
                if let Some(step) = workers.of(node).filter(|_| log.container == container::MAIN) {
                    log.print_lines(&std::mem::take(&mut step.lines), reached)?;
                    reached.is_complete.set(step.is_whole);
                    // The rest of a log that its worker did not finish may be in the archive.
                    if step.is_whole || !node.phase.is_final() {
                        continue;
                    }
                }
                if !goes_on || node.phase.is_final() {
                    if let Some(reason) = log.finish(cluster, &subject, node, &mut archive, reached).await? {
                        output::note(&format!("{} {}", Tone::Warning.paint("warning:"), output::plain(&reason)));
                        outcome = Outcome::Findings;
                    }
                } else if streams.len() < MOST_STREAMS && subject.may_have_pod(node) {
                    reached.is_streaming.set(true);
                    streams.push(log.follow(cluster, reached.clone()));
                }
            }
            if !goes_on {
                return Ok(outcome);
            }
            let mut next = std::pin::pin!(self.read_again(cluster, &name, pause));
            (subject, pause) = loop {
                tokio::select! {
                    newer = &mut next => break newer?,
                    Some(printed) = streams.next() => printed?,
                }
            };
        }
    }

    async fn read(&self, cluster: &Cluster, name: &str) -> Result<Subject> {
        why::read(cluster, name, self.database.database.clone()).await
    }

    /// Waits for the pause, and outlasts an API server that is away. It also returns the next pause.
    async fn read_again(&self, cluster: &Cluster, name: &str, pause: Duration) -> Result<(Subject, Duration)> {
        loop {
            tokio::time::sleep(pause).await;
            let began = Instant::now();
            match self.read(cluster, name).await {
                Err(error) if error.downcast_ref().is_some_and(ApiError::is_transient) => {}
                outcome => return Ok((outcome?, POLL.max(began.elapsed() * POLL_RESTS))),
            }
        }
    }

    /// The containers that are asked for, in the order in which their steps began.
    fn logs<'a>(&self, subject: &'a Subject) -> Vec<(&'a NodeStatus, Log)> {
        let nodes = &subject.status.nodes;
        let mut steps = Vec::from_iter(nodes.values().filter(|node| node.kind == NodeKind::Pod));
        steps.retain(|node| self.is_step(subject, node) || self.holds(subject, node));
        steps.sort_by_key(|node| (node.started_at, node.name.len(), node.name.as_str()));
        // Other steps may join one that is followed, unless it was named exactly.
        let is_alone = steps.len() == 1 && self.step.is_some() && (!self.follow || self.is_step(subject, steps[0]));
        let mut logs = Vec::new();
        for node in steps {
            let members = members_of(subject, node);
            let containers = match &self.container {
                Some(name) => vec![name.clone()],
                None if members.is_empty() => vec![container::MAIN.to_owned()],
                None => members,
            };
            let is_set = containers.len() > 1;
            for container in containers {
                let label = subject.label(node) + &if is_set { format!(".{container}") } else { String::new() };
                logs.push((node, Log::new(subject, node, container, label, is_set || !is_alone)));
            }
        }
        logs
    }

    /// Whether the node is the very one that is named.
    fn is_step(&self, subject: &Subject, node: &NodeStatus) -> bool {
        let is_pod = |step: &str| node.kind == NodeKind::Pod && subject.pod_name(node) == step;
        let is_named = |step: &str| node.id == step || node.name == step || subject.label(node) == step;
        self.step.as_deref().is_some_and(|step| is_named(step) || is_pod(step))
    }

    fn holds(&self, subject: &Subject, node: &NodeStatus) -> bool {
        self.step.as_deref().is_none_or(|step| is_within(&subject.label(node), step))
    }

    /// Whether more lines are to be waited for.
    fn goes_on(&self, subject: &Subject) -> bool {
        let has_ended = |node: &NodeStatus| node.phase.is_final() && self.is_step(subject, node);
        self.follow && !subject.status.phase.is_final() && !subject.status.nodes.values().any(has_ended)
    }

    fn missing_step(&self, subject: &Subject) -> Option<&str> {
        self.step.as_deref().filter(|_| self.logs(subject).is_empty())
    }

    fn check_step(&self, subject: &Subject) -> Result<()> {
        let Some(step) = self.missing_step(subject) else { return Ok(()) };
        let steps = subject.status.nodes.values().filter(|node| node.kind == NodeKind::Pod);
        let mut labels = Vec::from_iter(steps.map(|node| subject.label(node)));
        labels.sort();
        match spelling::suggestion(step, &labels) {
            Some(help) => bail!("no step {step} has had a pod; {help}"),
            None if labels.is_empty() => bail!("no step of the workflow has had a pod"),
            None => bail!("no step {step} has had a pod; these have: {}", some_of(&labels)),
        }
    }
}

/// The containers of a container set. The nodes of those that depend on others are the children of those others.
fn members_of(subject: &Subject, pod: &NodeStatus) -> Vec<String> {
    let mut members = Vec::new();
    let mut parents = VecDeque::from([pod]);
    while let Some(parent) = parents.pop_front() {
        for child in parent.children.iter().filter_map(|id| subject.status.nodes.get(id)) {
            if child.kind == NodeKind::Container && !members.iter().any(|name| child.display_name.as_str() == name) {
                members.push(child.display_name.to_string());
                parents.push_back(child);
            }
        }
    }
    members
}
