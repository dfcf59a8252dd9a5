//! `argosy doctor --replay`: runs finished workflows again on our engine, with each step doing what it was recorded to
//! do, and says where that goes another way. It only reads.

mod chance;
mod compare;
mod listed;
mod recording;
mod report;
mod sources;
mod stage;
mod verdict;

use std::path::PathBuf;

use anyhow::{bail, ensure};
use argosy_engine::Zone;
use argosy_runtime::Component;
use jiff::tz::TimeZone;

use self::report::Report;
use self::sources::{Newest, Subject};
use self::stage::Controller;
use super::{Arguments, Install};
use crate::cluster::Cluster;
use crate::cluster::selector::Selector;
use crate::cluster::store::Store;
use crate::manifests::in_parallel;
use crate::{Outcome, offline, output};

const USUAL_LIMIT: u32 = 1000;
/// How many workflows are in memory with their nodes at once.
const BATCH: usize = 32;

#[derive(Default, clap::Args)]
#[group(id = "replay-flags")]
#[command(next_help_heading = "Replay")]
pub(super) struct Flags {
    /// In place of the checks, replay finished workflows on Argosy's engine and report what would differ. They come from
    /// the cluster and its archive, or from these files or folders (- for standard input)
    #[arg(long, value_name = "PATH", num_args = 0.., value_hint = clap::ValueHint::AnyPath)]
    replay: Option<Vec<PathBuf>>,
    /// How many of the newest workflows to replay [default: 1000]
    #[arg(long, value_name = "COUNT", requires = "replay", value_parser = clap::value_parser!(u32).range(1..))]
    limit: Option<u32>,
    /// Replay only the workflows with these labels, as in team=data,tier!=test
    #[arg(short = 'l', long, value_name = "SELECTOR", requires = "replay", value_parser = Selector::parse)]
    selector: Option<Selector>,
    /// Leave the archive out
    #[arg(long, requires = "replay")]
    no_archive: bool,
    /// Print the values, loop items and messages that differ. They may be secret
    #[arg(long, requires = "replay")]
    show_values: bool,
}

impl Flags {
    pub(super) fn is_wanted(&self) -> bool {
        self.replay.is_some()
    }
}

pub(super) fn run(arguments: &Arguments) -> anyhow::Result<Outcome> {
    let flags = &arguments.replay;
    let limit = flags.limit.unwrap_or(USUAL_LIMIT) as usize;
    let newest = Newest::new(limit, flags.selector.clone().unwrap_or_default(), arguments.workflows_in.clone());
    let mut report = Report::new(flags.show_values);
    let progress = output::progress("Replaying the workflows");
    match flags.replay.as_deref().unwrap_or_default() {
        [] => arguments.cluster.run(async |cluster| replay_cluster(cluster, arguments, newest, &mut report).await)?,
        paths => replay_files(paths, newest, &mut report)?,
    }
    drop(progress);
    report.sort();
    if report.workflows == 0 {
        let gaps: String = report.not_read.iter().map(|gap| format!("\ncannot read {gap}")).collect();
        bail!("found no finished workflow in {}{gaps}", report.source);
    }
    arguments.output.print(&report, || report.text())?;
    if report.different == 0 {
        ensure!(report.not_read.is_empty(), "some workflows could not be read");
        ensure!(report.not_replayed < report.workflows, "no workflow could be replayed");
    }
    Ok(Outcome::findings_if(report.different > 0))
}

fn replay_files(paths: &[PathBuf], mut newest: Newest, report: &mut Report) -> anyhow::Result<()> {
    let controller = Controller { zone: offline::given_zone()?.unwrap_or_default(), ..Controller::default() };
    let config_maps = newest.read_files(paths)?;
    report.source = output::some_of(&Vec::from_iter(paths.iter().map(|path| path.display().to_string())));
    report.not_read = std::mem::take(&mut newest.gaps);
    for batch in newest.into_candidates().chunks(BATCH) {
        replay(&Vec::from_iter(batch.iter().map(|it| it.load_alone(&config_maps))), &controller, report);
    }
    Ok(())
}

async fn replay_cluster(
    cluster: &Cluster,
    arguments: &Arguments,
    mut newest: Newest,
    report: &mut Report,
) -> anyhow::Result<()> {
    let install = Install::find(cluster, arguments.configmap.as_deref()).await?;
    let controller = controller_of(&install)?;
    let mut store = Store::with_database(arguments.database.database.clone());
    store.controller_namespace = Some(install.namespace.clone());
    store.configmap = Some(install.config_map.clone());
    if newest.namespaces.is_empty() {
        newest.namespaces.extend(install.managed_namespace().map(String::from));
    }
    report.source = match newest.namespaces.as_slice() {
        [] => "all namespaces".to_owned(),
        some => output::some_of(some),
    };
    newest.read_live(cluster, install.instance()).await?;
    if !arguments.replay.no_archive {
        match newest.read_archive(cluster, &store).await {
            Ok(true) => report.source += ", live and archived",
            Ok(false) => report.source += ", with no archive",
            Err(error) => newest.gaps.push(format!("the archive: {error:#}. --no-archive leaves it out")),
        }
    }
    report.not_read = std::mem::take(&mut newest.gaps);
    let mut config_maps = sources::ConfigMaps::new();
    for batch in newest.into_candidates().chunks(BATCH) {
        let mut subjects = Vec::new();
        for candidate in batch {
            subjects.push(candidate.load(cluster, &store, &mut config_maps).await);
        }
        replay(&subjects, &controller, report);
    }
    Ok(())
}

/// What the workflow-controller's Deployment sets of that which changes how a workflow goes.
fn controller_of(install: &Install) -> anyhow::Result<Controller> {
    let deployment = install.deployments.iter().find(|deployment| deployment.plays(Component::Workflow));
    let variable = |name| deployment.and_then(|deployment| deployment.setting(name, name));
    let zone = offline::given_zone()?.or_else(|| TimeZone::get(variable("TZ")?).ok().map(Zone));
    Ok(Controller {
        zone: zone.unwrap_or_default(),
        transient_error_pattern: variable("TRANSIENT_ERROR_PATTERN").map(String::from),
        unlimited_recursion: variable("DISABLE_MAX_RECURSION") == Some("true"),
    })
}

fn replay(subjects: &[Subject], controller: &Controller, report: &mut Report) {
    for (subject, verdict) in subjects.iter().zip(in_parallel(subjects, |it| verdict::of(it, controller))) {
        report.add(&subject.name, verdict);
    }
}
