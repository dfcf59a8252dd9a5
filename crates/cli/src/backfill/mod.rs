//! `argosy backfill`: runs the ticks of a CronWorkflow in a range of the past.
//!
//! The command only stores a request on the CronWorkflow, and then watches. The cron-controller carries it out.

mod progress;
mod report;
mod request;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use argosy_engine::schedule::{BACKFILL, Backfills};
use argosy_runtime::{ApiError, ApiRequest, parse_duration};
use jiff::Timestamp;
use serde_json::json;

use self::progress::Progress;
use self::report::Report;
use self::request::{Request, Rerun};
use crate::cluster::{self, Cluster};
use crate::cron::{self, CRONS, Controller, CronView};
use crate::dates::{self, Edge};
use crate::{Outcome, output};

const POLL: Duration = Duration::from_secs(1);
/// The controller writes to a CronWorkflow at each tick, which may be every second.
const CONFLICT_TRIES: usize = 20;

const EXAMPLES: &str = "\
Examples:
  argosy backfill report --from 2026-03-01 --to 2026-03-31 --dry-run   what would run, and what has run
  argosy backfill report --from '7d ago' --parallelism 3               run the last week's ticks
  argosy backfill report --from 2026-03 --to 2026-03 --rerun failed    run March's failed ticks anew
  argosy backfill report                                               follow or show the latest backfill
  argosy backfill report --cancel                                      start no more of its ticks

Dates are in the CronWorkflow's zone, and both ends are included. The controller does the work, so it goes on if this
command ends.

Exit status: 0 if no tick has failed, 1 if one has failed or did not run, 2 if the backfill could not be started.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// The CronWorkflow's name
    cron: String,
    /// The first day or moment, such as 2026-03-01, '1 Mar 2026 06:30', yesterday or '7d ago'
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// The last day or moment [default: now]
    #[arg(long, value_name = "DATE", requires = "from")]
    to: Option<String>,
    /// How many ticks may run at once, if concurrencyPolicy is Allow [default: 1]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=i64::from(Backfills::MAX_PARALLELISM)))]
    parallelism: Option<u32>,
    /// Also run ticks that have run before
    #[arg(long, value_name = "WHICH", requires = "from")]
    rerun: Option<Rerun>,
    /// Take the ticks that have not started out of the queue: all, or those of the range
    #[arg(long, conflicts_with_all = ["rerun", "parallelism"])]
    cancel: bool,
    /// Show what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Return as soon as a controller has taken the request up
    #[arg(long)]
    no_wait: bool,
    /// How long to wait for a controller to take the request up
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = parse_duration)]
    controller_timeout: Duration,
    #[command(flatten)]
    output: output::Flags,
    #[command(flatten)]
    cluster: cluster::Flags,
    /// The controller's namespace [default: found by its Deployments and Leases]
    #[arg(long, value_name = "NAME")]
    controller_namespace: Option<String>,
}

/// One run of the command.
struct Backfill<'a> {
    cluster: &'a Cluster,
    arguments: &'a Arguments,
    controller: Controller,
    view: CronView,
}

pub(crate) fn run(arguments: Arguments) -> Result<Outcome> {
    arguments.cluster.run(async |cluster| {
        let name = cron::without_kind(&arguments.cron).unwrap_or(&arguments.cron);
        let cron = cron::read(cluster, cluster.namespace(), name).await?;
        let home = arguments.controller_namespace.as_deref();
        let controller = Controller::find(cluster, &cron.object.metadata, home).await;
        let view = CronView::new(cron, &controller.zone());
        Backfill { cluster, arguments: &arguments, controller, view }.carry_out().await
    })
}

impl Backfill<'_> {
    async fn carry_out(mut self) -> Result<Outcome> {
        let Arguments { from, cancel, dry_run, no_wait, output, .. } = self.arguments;
        let Request { actions, record, notes } = self.submit().await?;
        let plan = Report::new(&self.view, &actions, *dry_run, notes.clone());
        if *dry_run || *cancel {
            output.print(&plan, || plan.plan())?;
            return Ok(Outcome::Clean);
        }
        if from.is_some() {
            output::note(&plan.plan());
        }
        if let Some(record) = record {
            self.view.backfills = record;
        }
        self.follow(&Vec::from_iter(actions.iter().map(|(time, _)| *time))).await?;
        // As text, the plan has shown the notes.
        let mut notes = if output.format == output::Format::Text { Vec::new() } else { notes };
        notes.extend(self.view.list_workflows(self.cluster).await.filter(|note| !notes.contains(note)));
        if *no_wait && !self.view.backfills.queue.is_empty() {
            notes.push(format!("To follow it: argosy backfill {}", self.view.as_argument()));
        }
        let report = Report::new(&self.view, &actions, false, notes);
        output.print(&report, || report.text())?;
        Ok(Outcome::findings_if(report.has_findings()))
    }

    /// Stores the request on condition that the CronWorkflow is as it was read, and otherwise decides anew.
    async fn submit(&mut self) -> Result<Request> {
        let now = Timestamp::now();
        let blindness = self.view.list_workflows(self.cluster).await;
        for _ in 0..CONFLICT_TRIES {
            let mut request = self.decide(now)?;
            request.notes.extend(blindness.clone());
            let Some(record) = request.record.as_ref().filter(|_| !self.arguments.dry_run) else { return Ok(request) };
            let own = &self.view.metadata;
            let metadata = json!({"resourceVersion": own.resource_version, "annotations": {BACKFILL: record.text()}});
            let patch = ApiRequest::merge_patch(CRONS, &own.namespace, &own.name, &json!({"metadata": metadata}));
            match self.cluster.bytes(&patch.metadata_only()).await {
                Ok(Some(_)) => return Ok(request),
                Err(error) if !error.is_conflict() => return Err(error).context("cannot store the request"),
                _ => {
                    let workflows = std::mem::take(&mut self.view.workflows);
                    self.read_again().await?;
                    self.view.workflows = workflows;
                }
            }
        }
        bail!("cannot store the request: the CronWorkflow changed {CONFLICT_TRIES} times in a row. Try again")
    }

    fn decide(&self, now: Timestamp) -> Result<Request> {
        let (Arguments { from, to, parallelism, rerun, cancel, .. }, view) = (self.arguments, &self.view);
        if let Some(damage) = &view.damage {
            let remove = format!("kubectl annotate cronworkflow {} {BACKFILL}-", view.as_argument());
            bail!("its annotation {BACKFILL} cannot be read: {damage}\nTo forget its backfills: {remove}");
        }
        let date = |flag: &'static str, text: &Option<String>, edge| {
            text.as_ref().map(|text| dates::parse(text, &view.zone, now, edge).context(flag)).transpose()
        };
        let (from, to) = (date("--from", from, Edge::Start)?, date("--to", to, Edge::End)?);
        match from {
            _ if *cancel => Ok(Request::cancel(view, (from.unwrap_or(Timestamp::MIN), to.unwrap_or(Timestamp::MAX)))),
            Some(from) => Request::run(view, (from, to.unwrap_or(now)), *rerun, *parallelism, now),
            None => Request::attach(view, *parallelism),
        }
    }

    /// Leaves the view with no workflows.
    async fn read_again(&mut self) -> Result<()> {
        let own = &self.view.metadata;
        let cron = cron::read(self.cluster, &own.namespace, &own.name).await?;
        ensure!(cron.object.metadata.uid == own.uid, "the CronWorkflow was deleted, and its backfills with it");
        self.view = CronView::new(cron, &self.controller.zone());
        Ok(())
    }

    /// Returns once none of these ticks is queued or running in a backfill.
    async fn follow(&mut self, times: &[Timestamp]) -> Result<()> {
        let ticks = |view: &CronView| Vec::from_iter(times.iter().map(|time| view.tick(*time)));
        let (number, patience) = (self.view.backfills.latest, self.arguments.controller_timeout);
        let mut is_new = self.view.backfills.seen < number;
        self.view.workflows.clear();
        let mut progress = Progress::new(&self.view.metadata.name, &ticks(&self.view));
        let (mut quiet_since, mut absence, mut is_told) = (Instant::now(), None, false);
        loop {
            let (record, ticks) = (&self.view.backfills, ticks(&self.view));
            if record.seen < number {
                ensure!(quiet_since.elapsed() < patience, self.unattended(number).await);
            } else if let Some(refusal) = record.refusal.as_ref().filter(|_| is_new) {
                bail!("the controller refused the backfill: {refusal}");
            } else {
                is_new = false;
                if progress.show(&ticks) {
                    (quiet_since, absence) = (Instant::now(), None);
                }
                if self.arguments.no_wait || !ticks.iter().any(|tick| tick.is_backfilling()) {
                    return Ok(());
                }
                if !std::mem::replace(&mut is_told, true) {
                    progress.say("The controller goes on if this command ends. --cancel stops it.");
                }
                if quiet_since.elapsed() >= patience {
                    (quiet_since, absence) = (Instant::now(), self.absence().await);
                }
                progress.wait_for(absence.clone().or_else(|| record.waiting.clone()));
            }
            tokio::time::sleep(POLL).await;
            while let Err(error) = self.read_again().await {
                let Some(trouble) = error.downcast_ref::<ApiError>().filter(|it| it.is_transient()) else {
                    return Err(error);
                };
                progress.wait_for(Some(format!("the cluster does not answer: {trouble}")));
                tokio::time::sleep(POLL).await;
            }
        }
    }

    async fn find_controller(&self) -> Controller {
        Controller::find(self.cluster, &self.view.metadata, self.arguments.controller_namespace.as_deref()).await
    }

    /// Says so if the controller has gone.
    async fn absence(&self) -> Option<String> {
        let controller = self.find_controller().await;
        let remedy = controller.remedy.as_deref().unwrap_or("See argosy doctor");
        (controller.is_expected && !controller.is_running).then(|| format!("no cron-controller is running. {remedy}"))
    }

    /// What to say when no controller has taken up this backfill.
    async fn unattended(&self, number: u32) -> String {
        if self.view.backfills.latest < number {
            return format!("the annotation {BACKFILL} was removed or replaced, and the backfill with it");
        }
        let controller = self.find_controller().await;
        let mut lines = vec!["no controller has taken the backfill up".to_owned()];
        if controller.is_argos {
            lines.push("Argo's controller serves this CronWorkflow, and only Argosy's runs backfills".to_owned());
        } else if controller.is_running {
            lines.push("A cron-controller is running. It may be older than this command: see argosy doctor".to_owned());
        } else {
            lines.extend(controller.findings.into_iter().chain(controller.remedy));
        }
        let cancel = format!("argosy backfill {} --cancel", self.view.as_argument());
        lines.push(format!("The request stays, and runs when a controller comes. To withdraw it: {cancel}"));
        lines.join("\n")
    }
}
