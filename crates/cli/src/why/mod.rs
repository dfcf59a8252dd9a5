//! `argosy why`: what a workflow waits for or why it failed, down to the root cause. It only reads.

mod changes;
mod controller;
pub(crate) mod cron;
mod failure;
mod limits;
mod remedy;
mod report;
mod subject;
mod timeline;
mod waits;

use std::rc::Rc;

use argosy_core::Phase;
use argosy_repair::Tree;
use argosy_runtime::ApiError;
use jiff::Timestamp;

use self::remedy::Remedy;
use self::report::{Cause, Report};
pub(crate) use self::subject::Subject;
use self::timeline::Timeline;
use crate::cluster::store::Store;
use crate::cluster::{self, Cluster};
use crate::{Outcome, output};

const EXAMPLES: &str = "\
Examples:
  argosy why report-x7k2p               what it waits for, why it failed, or where its time went
  argosy why @latest -n team            the newest workflow of a namespace
  argosy why cronwf/report              whether a CronWorkflow runs, and what became of its ticks
  argosy why report-x7k2p --tail 50     more of the failing step's log
  argosy why report-x7k2p -o json | jq -r '.causes[].reason'

Exit status: 0 if it has succeeded or is at work, 1 if it waits or has failed, 2 if it cannot be read.";

#[derive(Default, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// The workflow's name, @latest, or cronwf/NAME
    workflow: String,
    /// How many lines of a failing step's log to show; 0 reads no log
    #[arg(long, value_name = "LINES", default_value_t = 10)]
    tail: u32,
    /// How many causes to look into. Steps that are alike count as one
    #[arg(long, value_name = "COUNT", default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..))]
    max_causes: u16,
    #[command(flatten)]
    output: output::Flags,
    #[command(flatten)]
    cluster: cluster::Flags,
    /// Where this machine reaches an S3 store that is inside the cluster, for an archived log
    #[arg(long = "store", value_name = "HOST:PORT")]
    log_store: Option<String>,
    #[command(flatten)]
    store: Store,
}

/// One run of the command, with what it has read so far.
struct Inquiry<'a> {
    cluster: &'a Cluster,
    arguments: &'a Arguments,
    now: Timestamp,
    /// What could not be seen.
    notes: Vec<String>,
    lock_users: Option<Rc<limits::LockUsers>>,
    /// How many holders of limits have been looked into.
    holders_followed: usize,
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    arguments.cluster.run(async |cluster| {
        if let Some(outcome) = cron::answer(cluster, &arguments).await? {
            return Ok(outcome);
        }
        let progress = output::progress("Reading the workflow");
        let report = Inquiry::new(cluster, &arguments).report().await?;
        drop(progress);
        arguments.output.print(&report, || report.text())?;
        Ok(Outcome::findings_if(report.has_findings()))
    })
}

/// Reads a workflow with its nodes, for another command.
pub(crate) async fn read(cluster: &Cluster, name: &str, database: Option<String>) -> anyhow::Result<Subject> {
    let arguments =
        Arguments { workflow: name.to_owned(), store: Store::with_database(database), ..Default::default() };
    let mut inquiry = Inquiry::new(cluster, &arguments);
    let subject = inquiry.find_subject().await?;
    anyhow::ensure!(!subject.lacks_nodes, "{}", inquiry.notes.join("\n"));
    Ok(subject)
}

impl<'a> Inquiry<'a> {
    fn new(cluster: &'a Cluster, arguments: &'a Arguments) -> Self {
        let (now, notes) = (Timestamp::now(), Vec::new());
        Self { cluster, arguments, now, notes, lock_users: None, holders_followed: 0 }
    }

    async fn report(mut self) -> anyhow::Result<Report> {
        let subject = self.find_subject().await?;
        self.explain(subject).await
    }

    async fn explain(mut self, subject: Subject) -> anyhow::Result<Report> {
        let metadata = &subject.metadata;
        let status = &subject.status;
        let tree = Tree::new(&subject.status.nodes);
        let mut causes = Vec::new();
        if !status.phase.is_final() {
            causes.extend(self.unserved(&subject).await);
            causes.extend(self.waits(&subject, &tree, None, &[]).await);
            if causes.is_empty() {
                causes.push(self.unexplained(&subject).await);
            }
        }
        causes.extend(self.failures(&subject, &tree).await);
        let culprit = causes
            .iter()
            .filter(|_| status.phase.is_unsuccessful())
            .find_map(|it| tree.with_id(it.node_id.as_deref()?));
        // What is merely at work comes last.
        causes.sort_by_key(|cause| !cause.reason.is_finding());
        let (created, ended) = (metadata.creation_timestamp.unwrap_or_default().get(), status.finished_at.get());
        Ok(Report {
            namespace: metadata.namespace.to_string(),
            name: metadata.name.to_string(),
            phase: if status.phase == Phase::Unset { Phase::Pending } else { status.phase },
            message: status.message.to_string(),
            seconds: created.map_or(0, |created| (ended.unwrap_or(self.now).as_second() - created.as_second()).max(0)),
            remedy: Remedy::find(self.cluster, &subject, &tree, &causes).await,
            causes,
            timeline: Timeline::new(&subject, &tree, culprit),
            notes: self.notes,
        })
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Goes on without what cannot be read, and says so.
    fn or_note<T: Default>(&mut self, what: &str, outcome: Result<T, ApiError>) -> T {
        outcome.unwrap_or_else(|error| {
            self.note(format!("Cannot read {what}: {error}"));
            T::default()
        })
    }

    /// Keeps the first of each set of causes that are alike, and at most as many as were asked for.
    fn fold<T>(&mut self, found: Vec<(Cause, String, T)>) -> Vec<(Cause, T)> {
        let mut kept = Vec::<(Cause, T)>::new();
        let mut places = std::collections::HashMap::new();
        for (cause, likeness, rest) in found {
            let place = *places.entry((cause.reason, likeness)).or_insert(kept.len());
            match kept.get_mut(place) {
                Some((first, _)) => first.alike += 1,
                None => kept.push((cause, rest)),
            }
        }
        kept.sort_by_key(|(cause, _)| !cause.reason.is_finding());
        let most = usize::from(self.arguments.max_causes);
        if kept.len() > most {
            self.note(format!("Left out {}; see --max-causes", output::count(kept.len() - most, "more cause")));
            kept.truncate(most);
        }
        kept
    }

    fn since(&self, moment: Option<Timestamp>) -> String {
        output::duration(self.now.duration_since(moment.unwrap_or(self.now)))
    }
}
