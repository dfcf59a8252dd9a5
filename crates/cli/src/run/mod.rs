//! `argosy run`: runs a workflow on this machine, with the controller's own engine.

mod artifacts;
mod cache;
mod display;
mod driver;
mod folder;
mod from_cluster;
mod local;
mod page;
mod refusals;
mod repairs;
pub(crate) mod suspend;

use std::collections::HashSet;
use std::num::NonZero;
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use argosy_core::{Phase, Workflow};
use argosy_engine::Zone;
use argosy_repair::Wishes;
use argosy_runner::{Objects, Runner, Setup};
use argosy_runtime::local_zone;

use self::display::Display;
use self::driver::Driver;
pub(crate) use self::folder::Home;
use self::folder::Request;
pub(crate) use self::local::{LocalRun, Order};
pub(crate) use self::repairs::plan_repair;
use self::suspend::Answers;
use crate::manifests::{Finding, Kind, Manifests, Object, render_all};
use crate::offline::{self, Case, FileHost, Identity, parse_pair, tree};
use crate::output::{self, PageFormat, Tone, count};
use crate::retry::OutputFlags;
use crate::{Outcome, cluster};

const EXAMPLES: &str = "\
Examples:
  argosy run workflow.yaml -p who=you             in containers, on Docker or Podman
  argosy run workflow.yaml templates/ --host      as processes of this machine
  argosy run workflow.yaml --resume               only what failed or has changed, and what follows it
  argosy run workflow.yaml --ui                   with a page that follows it
  argosy run --from-cluster report-x7k2p --step total --shell

Exit status: 0 if the workflow has succeeded, 1 if it has not, 2 if it cannot run here.";

/// Steps often wait for something, so several share a core.
const JOBS_PER_CORE: usize = 4;
const FEWEST_JOBS: usize = 16;

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
#[command(mut_arg("paths", |paths| paths.required(false).required_unless_present("from_cluster")))]
#[command(mut_arg("port", |port| port.requires("ui")), mut_arg("no_browser", |flag| flag.requires("ui")))]
#[command(mut_arg("mocks", |mocks| mocks.help("A mock file. The steps that it picks are mocked, and the others run")))]
pub(crate) struct Arguments {
    #[command(flatten)]
    inputs: offline::Flags,
    #[command(flatten)]
    output: OutputFlags,
    /// Run each command as a process of this machine, and ignore its image. The commands can touch your real files
    #[arg(long)]
    host: bool,
    /// Run only the steps that failed or have changed, and those after them [default: the workflow's newest run]
    #[arg(long, value_name = "RUN", require_equals = true)]
    resume: Option<Option<String>>,
    /// With --resume, run this step again too, and those after it. It is named as for `argosy retry`
    #[arg(long, value_name = "STEP", requires = "resume")]
    from: Vec<String>,
    /// The same for every step of this name, at any depth
    #[arg(long, value_name = "STEP", requires = "resume")]
    rerun: Vec<String>,
    /// With --resume, go on as if this failed step had succeeded. --output gives its outputs
    #[arg(long, value_name = "STEP", requires = "resume")]
    skip: Vec<String>,
    /// Follow the run in a browser. The page stays when the run has ended, and can repair it
    #[arg(long, conflicts_with = "from_cluster")]
    ui: bool,
    #[command(flatten)]
    serving: crate::ui::Flags,
    /// Give a file or folder as the input artifact of this name
    #[arg(long = "artifact", value_name = "NAME=PATH", value_parser = parse_pair)]
    artifacts: Vec<(String, String)>,
    /// Give a folder for the volume, or the claim, of this name
    #[arg(long = "volume", value_name = "NAME=PATH", value_parser = parse_pair)]
    volumes: Vec<(String, String)>,
    #[command(flatten)]
    answers: suspend::Flags,
    /// How many steps may run at once [default: 4 for each core, and at least 16]
    #[arg(short, long, value_name = "COUNT")]
    jobs: Option<NonZero<usize>>,
    /// The folder that keeps runs, artifacts and memoized results
    #[arg(long, value_name = "FOLDER", env = "ARGOSY_HOME", default_value = ".argosy")]
    home: PathBuf,
    /// Run one step of this workflow of a cluster, with its stored inputs
    #[arg(long, value_name = "WORKFLOW", requires = "step", help_heading = "Cluster")]
    #[arg(conflicts_with_all = ["resume", "workflow", "entrypoint", "name"])]
    from_cluster: Option<String>,
    /// That step, as `argo get` or `argosy why` names it
    #[arg(long, value_name = "STEP", requires = "from_cluster", help_heading = "Cluster")]
    step: Option<String>,
    /// Open a shell in place of the step's command
    #[arg(long, requires = "from_cluster", help_heading = "Cluster")]
    shell: bool,
    #[command(flatten)]
    cluster: cluster::Flags,
    #[command(flatten)]
    database: cluster::database::Flags,
}

pub(crate) fn run(mut arguments: Arguments) -> anyhow::Result<Outcome> {
    let (skip, from) = (arguments.skip.clone(), arguments.from.clone());
    let wishes = Wishes { skip, from, outputs: arguments.output.values(), ..Wishes::default() };
    ensure!(
        wishes.outputs.is_empty() || !wishes.skip.is_empty(),
        "--output NAME=VALUE is for a step that --skip names"
    );
    let is_repaired = !wishes.skip.is_empty() || !wishes.from.is_empty();
    let mut followed = None;
    let mut outcome = run_once(&arguments, is_repaired.then_some(&wishes), &mut followed)?;
    while let Some(run) = followed.clone()
        && let Some(wishes) = page::await_repair(&run)?
    {
        arguments.resume = Some(Some(run.id));
        arguments.rerun.clear();
        outcome =
            run_once(&arguments, Some(&wishes), &mut followed).inspect_err(crate::report).unwrap_or(Outcome::Findings);
    }
    Ok(outcome)
}

/// `followed` is the run that has a page, for as long as that is to stay.
fn run_once(
    arguments: &Arguments,
    repair: Option<&Wishes>,
    followed: &mut Option<LocalRun>,
) -> anyhow::Result<Outcome> {
    let mut manifests = Manifests::read(&arguments.inputs.manifests)?;
    let stored = from_cluster::fetch(arguments, &mut manifests)?;
    let subject = match stored {
        Some(_) => manifests.objects.last(),
        None => arguments.inputs.subject(&manifests, |text| arguments.say(text))?,
    };
    let Some(subject) = subject else { return Ok(Outcome::Findings) };
    let cases = arguments.inputs.cases(&manifests)?;
    let [case] = &cases[..] else { bail!("the mock files hold {} cases, and a run takes one", cases.len()) };

    let home = Home::at(&arguments.home)?;
    let earlier = arguments.resume.as_ref().map(|id| home.find(subject, id.as_deref())).transpose()?;
    let mut request = arguments.request(subject, case, earlier, stored)?;
    request.parameters.extend(repair.into_iter().flat_map(|wishes| wishes.parameters.clone()));
    let mut workflow = request.submission().workflow(&manifests, subject)?;
    refusals::check(&manifests, subject, &workflow, &request, &case.mocks, arguments)?;
    let inputs = artifacts::attach(
        &manifests,
        subject,
        &mut workflow,
        &request,
        &std::fs::canonicalize(&arguments.home).unwrap_or_default(),
    )?;

    let folder = home.open(&workflow, &request)?;
    let again = match repair {
        Some(wishes) => repairs::carry_over(folder.run().read()?, wishes, &mut workflow)?,
        None => Vec::new(),
    };
    let setup = Setup {
        id: request.token.clone(),
        folder: folder.path.clone(),
        artifacts: home.artifacts(),
        claims: home.claims(),
        volumes: request.volumes.clone(),
        objects: objects(&manifests, subject)?,
        is_on_host: arguments.host,
        jobs: arguments.jobs(),
        opens_shell: arguments.shell,
    };
    let mut display =
        Display::new(&workflow.metadata.name, arguments.output.flags().format == PageFormat::Text, arguments.shell);
    let files = FileHost::new(&manifests, subject, workflow, &case.mocks, Zone(local_zone()?));
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let ended = runtime.block_on(async {
        let mut runner = Runner::start(setup).await.inspect_err(|_| folder.remove_if_unused())?;
        let mut begin = || {
            folder.begin(&request, &inputs)?;
            arguments.forget(&mut runner, &display, &again)?;
            if arguments.ui && followed.is_none() {
                folder.save(folder::STATUS_FILE, &files.host.workflow)?;
                crate::ui::follow(&arguments.serving, home.clone(), &folder.id)?;
                *followed = Some(folder.run());
            }
            anyhow::Ok(())
        };
        if let Err(error) = begin() {
            runner.finish().await;
            return Err(error);
        }
        if folder.has_claims() {
            display.warn("the claims hold what the last run left in them, so a step that runs again sees its own earlier changes");
        }
        Driver::new(files, runner, &folder, display, Answers::new(&arguments.answers, arguments.ui)).drive(arguments.shell).await
    });
    // Dropping it would wait for a look-up of a host that is still hanging.
    runtime.shutdown_background();
    let ended = ended?;
    followed.take_if(|_| ended.was_interrupted);

    let faults = offline::refusal(&manifests, subject, case, &ended.workflow);
    if !faults.is_empty() {
        arguments.say(&(render_all(&faults) + &request.submission().changes()))?;
    }
    let status = ended.workflow.status.as_ref().context("the workflow has no status")?;
    if arguments.output.flags().format == PageFormat::Html {
        output::print_data(&crate::ui::export_offline(ended.workflow.clone(), Some(&folder.run())))?;
    } else if faults.is_empty() || arguments.output.flags().format != PageFormat::Text {
        arguments.output.flags().print(&ended.workflow, || format!("\n{}", tree::render(&ended.workflow, status)))?;
    }
    let name = &ended.workflow.metadata.name;
    let unmet = case.expect.iter().flat_map(|expect| expect.check(name, status, ended.executions));
    let findings = Vec::from_iter(ended.unused_mocks.into_iter().chain(unmet).filter_map(|remark| case.place(remark)));
    arguments.say(&render_all(&findings))?;
    let has_succeeded = status.phase == Phase::Succeeded;
    if faults.is_empty() {
        arguments.conclude(&folder.shown(), ended.kept, has_succeeded);
    }
    Ok(Outcome::findings_if(!has_succeeded || findings.iter().any(Finding::is_error)))
}

impl Arguments {
    /// Prints what is for people, where it does not get in the way of data.
    fn say(&self, text: &str) -> anyhow::Result<()> {
        if self.output.flags().format == PageFormat::Text {
            return output::print(text);
        }
        for line in text.trim().lines() {
            output::note(line);
        }
        Ok(())
    }

    /// `again` has the names of the nodes that a repair runs again.
    fn forget(&self, runner: &mut Runner, display: &Display, again: &[String]) -> anyhow::Result<()> {
        for step in &self.rerun {
            let is_meant = |node_name: &str| tree::is_within(&display.label(node_name), step);
            ensure!(runner.journal.forget(is_meant)? > 0, "--rerun: no step named {step} has succeeded in this run");
        }
        let again = HashSet::<&str>::from_iter(again.iter().map(String::as_str));
        runner.journal.forget(|node_name| again.contains(node_name))?;
        Ok(())
    }

    fn jobs(&self) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        self.jobs.map_or((cores * JOBS_PER_CORE).max(FEWEST_JOBS), NonZero::get)
    }

    /// What this command asks for, laid over what the run that it resumes was asked.
    fn request(
        &self,
        subject: &Object,
        case: &Case,
        earlier: Option<Request>,
        stored: Option<Identity>,
    ) -> anyhow::Result<Request> {
        let given = self.inputs.submission(case);
        let renames = |earlier: &Request| given.name.is_some() && given.name != earlier.name.as_deref();
        ensure!(!earlier.as_ref().is_some_and(renames), "a run keeps its name when it is resumed");
        let mut request = earlier.unwrap_or_else(|| Request::new(subject, given.name, stored));
        request.entrypoint = given.entrypoint.map(String::from).or(request.entrypoint);
        request.parameters.extend(given.parameters.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        for (flag, given, known) in
            [("--artifact", &self.artifacts, &mut request.artifacts), ("--volume", &self.volumes, &mut request.volumes)]
        {
            for (name, path) in given {
                let found =
                    std::fs::canonicalize(path).with_context(|| format!("{flag} {name}: cannot find {path}"))?;
                known.insert(name.clone(), found);
            }
        }
        Ok(request)
    }

    fn conclude(&self, folder: &str, kept: usize, has_succeeded: bool) {
        let mut text = format!("\nThe run's status, logs and artifacts are in {folder}.");
        if self.resume.is_some() {
            text += &format!(" {} kept from before.", count(kept, "step") + if kept == 1 { " was" } else { " were" });
        }
        if !has_succeeded && self.from_cluster.is_none() {
            text += " Add --resume to run only what has failed or changed.";
        }
        output::note(&Tone::Faint.paint(text));
    }
}

/// The ConfigMaps and Secrets that the workflow's namespace has.
fn objects(manifests: &Manifests, subject: &Object) -> anyhow::Result<Objects> {
    let mut objects = Objects::default();
    let names = manifests.objects.iter().filter(|object| object.kind == Kind::ConfigMap).map(Object::name);
    for config_map in names.filter_map(|name| manifests.find(subject, Kind::ConfigMap, name)) {
        objects.add(&config_map.value).with_context(|| config_map.source.name.clone())?;
    }
    let namespace =
        |secret: &serde_json::Value| secret["metadata"]["namespace"].as_str().unwrap_or_default().to_owned();
    let mut secrets = Vec::from_iter(&manifests.secrets);
    secrets.retain(|secret| subject.namespace().is_empty() || ["", subject.namespace()].contains(&&*namespace(secret)));
    secrets.sort_by_key(|secret| namespace(secret) != subject.namespace());
    secrets.into_iter().try_for_each(|secret| objects.add(secret))?;
    Ok(objects)
}

/// What came of a run.
struct Ended {
    workflow: Workflow,
    /// How many executions there were, whether they ran, were kept or were mocked.
    executions: usize,
    kept: usize,
    was_interrupted: bool,
    unused_mocks: Vec<crate::manifests::Remark>,
}
