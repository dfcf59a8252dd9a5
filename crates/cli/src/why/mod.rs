//! `argosy why`: what a workflow waits for or why it failed, down to the root cause. It only reads.

mod brief;
mod changes;
mod controller;
pub(crate) mod cron;
mod failure;
mod limits;
mod offline;
mod remedy;
mod report;
mod subject;
mod timeline;
mod waits;

use std::rc::Rc;

use argosy_repair::Tree;
use argosy_runtime::{ApiError, decode};
use jiff::Timestamp;

pub(crate) use self::brief::Brief;
pub(crate) use self::offline::explain_offline;
use self::remedy::Remedy;
pub(crate) use self::report::{Cause, Reason, Report};
pub(crate) use self::subject::Subject;
pub(crate) use self::timeline::{Leg, Timeline};
use crate::Outcome;
use crate::cluster::store::{DecodeNodes, Store};
use crate::cluster::{self, Cluster};
use crate::output::{self, PageFormat};

const TAIL_LINES: u32 = 10;
const MOST_CAUSES: u16 = 10;

const EXAMPLES: &str = "\
Examples:
  argosy why report-x7k2p               what it waits for, why it failed, or where its time went
  argosy why @latest -n team            the newest workflow of a namespace
  argosy why cronwf/report              whether a CronWorkflow runs, and what became of its ticks
  argosy why report-x7k2p --tail 50     more of the failing step's log
  argosy why report-x7k2p -o html > report.html
  argosy why report-x7k2p -o json | jq -r '.causes[].reason'

Exit status: 0 if it has succeeded or is at work, 1 if it waits or has failed, 2 if it cannot be read.";

#[derive(Default, clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// The workflow's name, @latest, or cronwf/NAME
    workflow: String,
    /// How many lines of a failing step's log to show; 0 reads no log
    #[arg(long, value_name = "LINES", default_value_t = TAIL_LINES)]
    tail: u32,
    /// How many causes to look into. Steps that are alike count as one
    #[arg(long, value_name = "COUNT", default_value_t = MOST_CAUSES, value_parser = clap::value_parser!(u16).range(1..))]
    max_causes: u16,
    #[command(flatten)]
    output: output::PageFlags,
    #[command(flatten)]
    cluster: cluster::Flags,
    /// Where this machine reaches an S3 store that is inside the cluster, for an archived log
    #[arg(long = "store", value_name = "HOST:PORT")]
    pub log_store: Option<String>,
    /// The page has a timeline and previews of its own, so the cause does not wait for those.
    #[arg(skip)]
    is_for_page: bool,
    #[command(flatten)]
    pub store: Store,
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

impl Arguments {
    /// As the command would be asked with no other flags than these.
    pub(crate) fn for_page(store: Store, log_store: Option<String>) -> Self {
        Self { tail: TAIL_LINES, max_causes: MOST_CAUSES, store, log_store, is_for_page: true, ..Self::default() }
    }
}

pub(crate) fn run(arguments: Arguments) -> anyhow::Result<Outcome> {
    arguments.cluster.run(async |cluster| {
        if let Some(outcome) = cron::answer(cluster, &arguments).await? {
            return Ok(outcome);
        }
        let progress = output::progress("Reading the workflow");
        let (subject, notes) = read_with_notes(cluster, &arguments, &arguments.workflow, decode).await?;
        let report = explain(cluster, &arguments, &subject, &Tree::new(&subject.status.nodes), notes).await;
        drop(progress);
        match arguments.output.format {
            PageFormat::Html => output::print_data(&crate::ui::export(&subject, &report, None))?,
            _ => arguments.output.print(&report, || report.text())?,
        }
        Ok(Outcome::findings_if(report.has_findings()))
    })
}

/// Reads a workflow with its nodes, for another command.
pub(crate) async fn read(cluster: &Cluster, name: &str, database: Option<String>) -> anyhow::Result<Subject> {
    let arguments = Arguments { store: Store::with_database(database), ..Default::default() };
    let (subject, notes) = read_with_notes(cluster, &arguments, name, decode).await?;
    anyhow::ensure!(!subject.lacks_nodes, "{}", notes.join("\n"));
    Ok(subject)
}

/// Reads as much of a workflow as it can, and says what it could not.
pub(crate) async fn read_with_notes(
    cluster: &Cluster,
    arguments: &Arguments,
    name: &str,
    decode: impl DecodeNodes,
) -> anyhow::Result<(Subject, Vec<String>)> {
    let mut inquiry = Inquiry::new(cluster, arguments);
    Ok((inquiry.find_subject(name, decode).await?, inquiry.notes))
}

/// `notes` are those from reading the workflow.
pub(crate) async fn explain(
    cluster: &Cluster,
    arguments: &Arguments,
    subject: &Subject,
    tree: &Tree<'_>,
    notes: Vec<String>,
) -> Report {
    let mut inquiry = Inquiry { notes, ..Inquiry::new(cluster, arguments) };
    let causes = inquiry.causes(subject, tree).await;
    let remedy = Remedy::find(cluster, subject, tree, &causes, !arguments.is_for_page).await;
    let timeline = if arguments.is_for_page { None } else { Timeline::new(subject, tree) };
    Report { remedy, timeline, ..Report::new(subject, causes, inquiry.notes, inquiry.now) }
}

impl<'a> Inquiry<'a> {
    fn new(cluster: &'a Cluster, arguments: &'a Arguments) -> Self {
        let (now, notes) = (Timestamp::now(), Vec::new());
        Self { cluster, arguments, now, notes, lock_users: None, holders_followed: 0 }
    }

    async fn causes(&mut self, subject: &Subject, tree: &Tree<'_>) -> Vec<Cause> {
        let mut causes = Vec::new();
        if !subject.status.phase.is_final() {
            causes.extend(self.unserved(subject).await);
            causes.extend(self.waits(subject, tree, None, &[]).await);
            if causes.is_empty() {
                causes.push(self.unexplained(subject).await);
            }
        }
        let steps = self.failures_from(subject, tree, failure::outermost(subject, tree)).await;
        causes.extend(failure::with_whole(subject, steps));
        // What is merely at work comes last.
        causes.sort_by_key(|cause| !cause.reason.is_finding());
        causes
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

    fn fold<T>(&mut self, found: Vec<(Cause, String, T)>) -> Vec<(Cause, T)> {
        fold(found, self.arguments.max_causes, &mut self.notes)
    }
}

/// Keeps the first of each set of causes that are alike, and at most `most` of those.
fn fold<T>(found: Vec<(Cause, String, T)>, most: u16, notes: &mut Vec<String>) -> Vec<(Cause, T)> {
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
    let most = usize::from(most);
    if kept.len() > most {
        notes.push(format!("Left out {}; see --max-causes", output::count(kept.len() - most, "more cause")));
        kept.truncate(most);
    }
    kept
}
